"""The class that ``edgekit.load`` returns for a segmenter, and its result."""

import colorsys
import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from edgekit._arrays import Array
from edgekit._bundle.vision import Classes
from edgekit._output.files import SIGNATURE, FileKind, replacing
from edgekit._vision.classifier import Prediction
from edgekit._vision.picture_model import PictureModel
from edgekit._vision.pictures import Picture, open_picture
from edgekit._vision.scores import best_class, by_class

MASK = FileKind("a mask", (".png",))
OVERLAY = FileKind(
    "an overlay", (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".gif", ".bmp")
)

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
        """A PNG whose pixel values are the classes. Up to 256 of them, it has a palette."""
        image = Image.fromarray(self.mask)
        if self.mask.dtype == np.uint8:
            image.putpalette(_palette(256).tobytes())
        _save(image, Path(path), MASK)

    def save_overlay(self, path: str | os.PathLike[str]) -> None:
        """The picture, with every class but 0 tinted, in the format that its name asks for."""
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
    """The best classes, stretched to a picture's width and height."""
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
