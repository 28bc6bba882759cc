"""The task ``segmentation``: a class for each pixel of a picture."""

import colorsys
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from edgekit.bundle.vision import Classes, Preprocess
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.errors import InputError
from edgekit.files.schema import changed
from edgekit.files.writing import SIGNATURE, FileKind, replacing
from edgekit.tasks import Answer
from edgekit.tasks.classification import Classification, PictureModel, Prediction
from edgekit.vision.datasets import masked
from edgekit.vision.pictures import Picture, open_mask, open_picture
from edgekit.vision.scores import best_class, by_class, by_place, sum_to

MASK = FileKind("a mask", (".png",))
OVERLAY = FileKind(
    "an overlay", (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".gif", ".bmp")
)

_IGNORED_PIXEL = 255
#: Padding changes the proportions of a map by less than this factor.
_SAME_PROPORTIONS = 1.25
_OPACITY = 0.55
_GOLDEN_TURN = 0.618034  # Classes with near numbers get far hues.


def _palette(count: int) -> Array:
    hues = (colorsys.hsv_to_rgb(n * _GOLDEN_TURN % 1, 0.85, 1 - n % 3 / 6) for n in range(1, count))
    return np.asarray(255 * np.array([(0, 0, 0), *hues]), np.uint8)


@dataclass(frozen=True, eq=False)
class Segmentation:
    #: The class of each pixel of the upright picture, ``[height, width]``.
    mask: Array = field(repr=False)
    #: The classes that occur, largest first. A score is the share of the pixels.
    predictions: list[Prediction]
    _picture: Image.Image = field(repr=False)

    def save_mask(self, path: str | os.PathLike[str]) -> None:
        """Saves a PNG whose pixel values are the classes. Up to 256 of them, it has a palette."""
        image = Image.fromarray(self.mask)
        if self.mask.dtype == np.uint8:
            image.putpalette(_palette(256).tobytes())
        _save(image, Path(path), MASK)

    def save_overlay(self, path: str | os.PathLike[str]) -> None:
        """Saves the picture with every class but 0 tinted, in the format that the name asks for."""
        colours = Image.fromarray(_palette(int(self.mask.max()) + 1)[self.mask])
        opacity = Image.fromarray(np.where(self.mask, np.uint8(255 * _OPACITY), np.uint8(0)))
        _save(Image.composite(colours, self._picture, opacity), Path(path), OVERLAY)


def _save(image: Image.Image, path: Path, kind: FileKind) -> None:
    exif, suffix = Image.Exif(), path.suffix.lower()
    exif[ExifTags.Base.Software] = SIGNATURE
    format_name = Image.registered_extensions()[suffix] if suffix in kind.suffixes else "PNG"
    with replacing(path, kind) as file:
        image.save(file, format_name, exif=exif.tobytes(), comment=SIGNATURE)


def mask_of(output: Array, classes: Classes, size: tuple[int, int]) -> Array:
    """Returns the best classes, stretched to a picture's width and height."""
    best = best_class(by_class(output, classes), classes)
    small = Image.fromarray(best.astype(np.uint8 if classes.count <= 256 else np.uint16))
    return np.array(small.resize(size, Image.Resampling.NEAREST))


class Segmenter(PictureModel):
    @property
    def labels(self) -> list[str]:
        named = super().labels
        if len(named) > 1:
            return named
        return ["background", named[0] if self._classes.labels else "foreground"]

    def predict(self, image: Picture) -> Segmentation:
        picture = open_picture(image)
        mask = mask_of(self._output(picture), self._classes, picture.size)
        labels = self.labels
        # Row by row, as counting widens each pixel to eight bytes.
        shares = sum(np.bincount(row, minlength=len(labels)) for row in mask) / np.array(mask.size)
        largest_first = np.argsort(-shares, kind="stable").tolist()
        found = [Prediction(n, labels[n], float(shares[n])) for n in largest_first if shares[n]]
        return Segmentation(mask, found, picture)


class SegmentationTask(Classification):
    name = "segmentation"
    noun = "an image segmenter"
    model_class = Segmenter
    run_options = frozenset({"output"})
    metrics, answers_needed = ("accuracy", "mean_iou"), "a folder named masks"

    def class_axes(self, output: Array, pixels: Preprocess, given_axis: int | None) -> list[int]:
        """The other two axes must have the proportions of the picture."""
        if output.ndim != 4 or max(output.shape) == output.size:
            return []
        stretches = {
            axis: abs(math.log(height / width * pixels.size[1] / pixels.size[0]))
            for axis, (height, width) in {1: output.shape[2:], 3: output.shape[1:3]}.items()
        }
        fitting = [axis for axis in stretches if stretches[axis] <= math.log(_SAME_PROPORTIONS)]
        exact = [axis for axis in fitting if not stretches[axis]]
        return [given_axis] if given_axis else exact or fitting

    def is_plausible(self, outputs: list[Array], classes: Classes, pixels: Preprocess) -> bool:
        count = classes.count
        if outputs[0].size > count * math.prod(pixels.size) and count in (1, 3):
            return False  # It enlarges its picture, and no segmenter's mask is finer than that.
        values = by_place(outputs, classes.axis)
        # One logit of a mask has both signs. A depth or a brightness has one.
        is_amount = count == 1 and classes.scores != "given" and values.min() >= 0
        are_probabilities = sum_to(1, values) or sum_to(1, np.exp(values.clip(max=1)))
        if (count == len(pixels.mean) or is_amount) and not are_probabilities:
            raise InputError(
                f"The model gives {list(outputs[0].shape)}, which could be a picture, or the "
                f"scores of {'one class' if count == 1 else f'{count} classes'} at each pixel. "
                'Say which: `task="tensors"` or `task="segmentation"`.'
            )
        return True

    def preprocessing(self, stated: Preprocess) -> Preprocess:
        """A mask covers the whole picture, so the model must see all of it."""
        return changed(stated, resize=stated.size, fit="stretch")

    def examples(
        self, data: Path, classes: Classes, pixels: Preprocess
    ) -> Iterator[tuple[Any, Answer]]:
        masks = masked(data)
        # White is the object only if no mask of the set has another value. Otherwise it is ignored.
        black_and_white = classes.count <= 2 and all(
            np.isin(open_mask(path), (0, _IGNORED_PIXEL)).all() for path in masks.values() if path
        )

        def example(path: Path) -> tuple[Any, Answer]:
            picture = open_picture(path)
            if (mask_path := masks[path]) is None:
                return picture, None
            mask = _checked_mask(mask_path, picture.size, classes)
            return picture, mask // _IGNORED_PIXEL if black_and_white else mask

        return map(example, track(list(masks), "Evaluating"))

    def predicted(self, output: Array, classes: Classes, answer: Array) -> Array:
        return mask_of(output, classes, (answer.shape[1], answer.shape[0]))


def _checked_mask(path: Path, size: tuple[int, int], classes: Classes) -> Array:
    mask = open_mask(path)
    if mask.shape != size[::-1]:
        raise InputError(f"{path} is not of its picture's size, {size[0]} x {size[1]}.")
    if (strange := mask[(mask >= max(classes.count, 2)) & (mask != _IGNORED_PIXEL)]).size:
        raise InputError(f"{path} has the value {strange[0]}, which is not a class of the model.")
    return mask


TASK = SegmentationTask()
