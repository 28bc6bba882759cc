"""The task ``segmentation``: a class for each pixel of a picture."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit.binding.frames import Frame, frame_of
from edgekit.binding.vision import GraphModel
from edgekit.bundle.vision import Classes, Meaning
from edgekit.common.arrays import Array
from edgekit.files.writing import FileKind
from edgekit.tasks.classification import Classification, PictureModel, Prediction
from edgekit.vision.painting import colour_of
from edgekit.vision.picture_files import PICTURE, save_picture
from edgekit.vision.pictures import Picture, open_picture, room_for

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


def _room_for_mask(size: tuple[int, int], classes: Classes) -> Array:
    return room_for(size, dtype="uint8" if classes.count <= 256 else "uint16")


def mask_of(output: Array, meaning: Meaning, size: tuple[int, int]) -> Array:
    """Returns the best classes, stretched to a picture's width and height."""
    assert meaning.classes
    model = GraphModel.without_graph("segmentation", **vars(meaning))
    mask = _room_for_mask(size, meaning.classes)
    model.run("mask", {"size": size}, tensors=[output], output=mask)
    return mask


class Segmenter(PictureModel):
    @property
    def labels(self) -> list[str]:
        named = super().labels
        if len(named) > 1:
            return named
        return ["background", named[0] if self._classes.labels else "foreground"]

    def predict(self, image: Picture) -> Segmentation:
        picture = open_picture(image)
        frame = image if isinstance(image, Frame) else frame_of(np.asarray(picture))
        found = self._predicted(frame, mask := _room_for_mask(picture.size, self._classes))
        return Segmentation(mask, [Prediction(**each) for each in found["predictions"]], picture)


class SegmentationTask(Classification):
    name = "segmentation"
    noun = "an image segmenter"
    model_class = Segmenter
    run_options = frozenset({"output"})


TASK = SegmentationTask()
