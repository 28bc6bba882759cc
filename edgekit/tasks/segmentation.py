"""The task ``segmentation``: a class for each pixel of a picture."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit.bundle.manifest import Port
from edgekit.bundle.vision import Classes, Meaning, Preprocess
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.errors import InputError
from edgekit.files.writing import FileKind
from edgekit.tasks import Example, Tally
from edgekit.tasks.classification import (
    Classification,
    PictureModel,
    Prediction,
    classes_along,
    gives_scores,
)
from edgekit.vision.accuracy import ClassTally
from edgekit.vision.evidence import Evidence
from edgekit.vision.masks import mask_reader
from edgekit.vision.painting import colour_of
from edgekit.vision.pairs import paired
from edgekit.vision.picture_files import PICTURE, save_picture
from edgekit.vision.pictures import Picture, open_picture
from edgekit.vision.scores import best_class, by_class, by_place, sum_to

MASK, OVERLAY = FileKind("a mask", (".png",)), replace(PICTURE, name="an overlay")

#: Padding changes the proportions of a map by less than this factor.
_SAME_PROPORTIONS = 1.25
_OPACITY = 0.55


def _palette(count: int) -> Array:
    return np.array([(0, 0, 0), *map(colour_of, range(1, count))], np.uint8)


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
        save_picture(image, Path(path), MASK)

    def save_overlay(self, path: str | os.PathLike[str]) -> None:
        """Saves the picture with every class but 0 tinted, in the format that the name asks for."""
        colours = Image.fromarray(_palette(int(self.mask.max()) + 1)[self.mask])
        opacity = Image.fromarray(np.where(self.mask, np.uint8(255 * _OPACITY), np.uint8(0)))
        save_picture(Image.composite(colours, self._picture, opacity), Path(path), OVERLAY)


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

    def recognise(self, evidence: Evidence) -> Meaning | None:
        if not gives_scores(evidence) or (axis := _class_axis(evidence)) is None:
            return None
        classes, pixels = classes_along(axis, evidence), evidence.pixels
        if not (evidence.is_known or _is_plausible(evidence.first_outputs, classes, pixels)):
            return None
        if pixels.fit == "letterbox":
            raise InputError("A segmenter's mask cannot have a letterbox. Leave out its fit.")
        return Meaning(pixels if pixels.is_proportional else pixels.uncropped("stretch"), classes)

    def examples(self, data: Path, meaning: Meaning) -> Iterator[Example]:
        masks, classes = paired(data, "mask"), meaning.classes
        assert classes
        read_mask = mask_reader(list(filter(None, masks.values())), classes)

        def example(path: Path) -> Example:
            picture, mask = open_picture(path), masks[path]
            return picture, read_mask(mask, picture.size) if mask else None

        return map(example, track(list(masks), "Evaluating"))

    def tally(self, meaning: Meaning, inputs: Sequence[Port]) -> Tally:
        classes = meaning.classes
        assert classes
        return ClassTally(classes, lambda output, mask: mask_of(output, classes, mask.shape[::-1]))


def _class_axis(evidence: Evidence) -> int | None:
    """The other two axes must have the proportions of the picture."""
    shape, size, user = evidence.first_outputs[0].shape, evidence.pixels.size, evidence.user
    if len(shape) != 4 or max(shape) == math.prod(shape):
        return None
    stretches = {
        axis: abs(math.log(height / width * size[1] / size[0]))
        for axis, (height, width) in {1: shape[2:], 3: shape[1:3]}.items()
    }
    near = [axis for axis in stretches if stretches[axis] <= math.log(_SAME_PROPORTIONS)]
    axes = [user.class_axis] if user.class_axis else [n for n in near if not stretches[n]] or near
    fitting = [axis for axis in axes if user.labels and shape[axis] == len(user.labels)] or axes
    if len(fitting) > 1:
        raise InputError(
            f"The model gives {list(shape)}, which could have its classes first or last. "
            "Say which: `class_axis=1` or `class_axis=3`."
        )
    return fitting[0] if fitting else None


def _is_plausible(outputs: list[Array], classes: Classes, pixels: Preprocess) -> bool:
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
            'Say which: `task="image-to-image"`, `task="tensors"` or `task="segmentation"`.'
        )
    return True


TASK = SegmentationTask()
