"""The task ``segmentation``: a class for each pixel of a picture."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit.bundle.vision import Classes
from edgekit.common.arrays import Array
from edgekit.files.writing import FileKind
from edgekit.tasks.classification import Classification, PictureModel, Prediction
from edgekit.vision.painting import colour_of
from edgekit.vision.picture_files import PICTURE, save_picture
from edgekit.vision.pictures import Picture, open_picture
from edgekit.vision.scores import best_class, by_class

MASK, OVERLAY = FileKind("a mask", (".png",)), replace(PICTURE, name="an overlay")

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


TASK = SegmentationTask()
