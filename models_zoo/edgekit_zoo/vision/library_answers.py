"""What a source's own library makes of a photo. The gate holds edgekit's reading to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from edgekit.bundle.vision import Preprocess
from edgekit.common.arrays import Array
from edgekit.vision.boxes import Found
from edgekit.vision.preprocess import preprocess
from edgekit_zoo.vision.drawings import PROPORTIONS, shaped_drawing

#: On average. Libraries round the pixels that they scale in several ways.
_MOST_GREY_LEVELS = 0.5


@dataclass(frozen=True)
class Answer:
    #: The batch of one that the library made of the photo.
    pixels: Array
    #: The first output of a classifier, a segmenter or a backbone.
    output: Array | None = None
    #: The classes' scores, best first, if the library has a rule for them.
    scores: Array | None = None
    #: A detector's boxes, however unlikely, in the photo's pixels.
    boxes: Found | None = None


Answerer = Callable[[Image.Image], Answer]


@dataclass(frozen=True)
class Library:
    #: The library's name on PyPI.
    name: str
    #: Has the library load the source.
    load: Callable[[], Answerer]


def best_first(found: Mapping[str, Any]) -> Found:
    """Takes the tensors of one photo's boxes, as transformers and torchvision give them."""
    every = Found(*(found[key].numpy() for key in ("boxes", "scores", "labels")))
    return every[np.argsort(-every.scores, kind="stable")]


def trial_photos(recipe: Preprocess) -> list[Image.Image]:
    """Returns drawings that are not square. Some must shrink to the input, and others grow."""
    side = 2 * max(recipe.size) + 7
    return [shaped_drawing(seed, side) for seed in range(1, len(PROPORTIONS))]


def pixel_fault(photo: Image.Image, recipe: Preprocess, theirs: Array) -> str | None:
    """Says how a library's input differs from ours, in words that follow the library's name."""
    ours, what = preprocess(photo, recipe), f"a photo of {photo.width} x {photo.height}"
    if ours.shape != theirs.shape:
        return f"makes {list(theirs.shape)} of {what}, and edgekit makes {list(ours.shape)}"
    levels = np.abs(ours - theirs).mean() * 255 * min(recipe.std)
    if not levels <= _MOST_GREY_LEVELS:
        return f"prepares {what} otherwise than edgekit, by {levels:.1f} grey levels on average"
    return None
