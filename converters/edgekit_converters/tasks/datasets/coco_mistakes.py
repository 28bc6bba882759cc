"""Noticing a file of boxes that does not mean what COCO's format says.

Such a file would give a mAP near 0 that says nothing about the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.vision.boxes import Found, corners_of, overlaps

_RULE = "A `bbox` is left, top, width and height, in pixels."
#: Drawn boxes reach over a picture's edge by less than this share of its side.
_OVERHANG = 0.02
_MOST_OUTSIDE = 0.1
_FOUND_IOU = 0.5
#: Another reading is the true one if it raises the boxes' mean IoU with the model's by this much.
_LEAST_GAIN = 0.2
_LEAST_CLASSES_RIGHT = 0.25

#: The forms that four numbers may have, by their names in ``corners_of``, and the units.
_FORMS = {
    "xywh": "a corner and a size",
    "xyxy": "two corners",
    "yxyx": "two corners, y before x",
    "centre": "a centre and a size",
}
_UNITS = {"pixels": None, "shares of the picture": 1, "percent of the picture": 100}


@dataclass(frozen=True)
class Drawn:
    """The objects in one picture, as the file has them."""

    #: ``[n, 4]``
    boxes: Array
    indices: Array
    size: tuple[int, int]

    def corners(self, form: str = "xywh", whole: int | None = None) -> Array:
        """``whole`` is the number that stands for a whole side, unless the unit is a pixel."""
        origins, rest = self.boxes[:, :2], self.boxes[:, 2:]
        corners = corners_of(self.boxes, form)
        if form == "xywh":
            corners = np.hstack([origins, origins + rest])
        return corners * (self.size * 2) / whole if whole else corners


def refuse_by_places(pictures: Sequence[Drawn], name: str) -> None:
    """Refuses boxes that cannot be in COCO's form, as their numbers alone show."""
    boxes = np.concatenate([picture.boxes for picture in pictures])
    if not len(boxes):
        return
    sizes = np.array([picture.size for picture in pictures for _ in picture.boxes])
    origins, rest, limits = boxes[:, :2], boxes[:, 2:], sizes * (1 + _OVERHANG)
    could_be_corners = (rest >= origins).all() and (rest <= limits).all()
    if boxes.max() <= 1 + _OVERHANG:
        problem = "no number in its boxes is above 1, so they are shares of the picture"
    elif could_be_corners and (origins + rest > limits).any():
        problem = "its boxes are two corners each, since as sizes they would leave the pictures"
    elif (rest < 0).any():
        problem = f"the box {boxes[(rest < 0).any(axis=1)][0].tolist()} has a negative size"
    elif (outside := (origins >= sizes).any(axis=1).mean()) > _MOST_OUTSIDE:
        problem = f"{outside:.0%} of its boxes lie outside their pictures, which may be scaled down"
    else:
        return
    raise InputError(f"{name}: {problem}. {_RULE}")


def refuse_by_findings(pictures: Sequence[Drawn], found: Sequence[Found], is_by_name: bool) -> None:
    """Refuses boxes that match the model's far better when they are read in another way."""
    # Only a picture's best boxes count. Among a hundred, one matches anything.
    with_best = ((p, boxes[: len(p.boxes)]) for p, boxes in zip(pictures, found, strict=True))
    if not (pairs := [(picture, best) for picture, best in with_best if len(best)]):
        return

    def ious(form: str, unit: str) -> list[Array]:
        return [overlaps(p.corners(form, _UNITS[unit]), best.corners) for p, best in pairs]

    fits = {
        reading: np.concatenate([table.max(axis=1) for table in ious(*reading)]).mean()
        for reading in product(_FORMS, _UNITS)
    }
    form, unit = max(fits, key=fits.__getitem__)
    if fits[form, unit] >= max(_FOUND_IOU, fits["xywh", "pixels"] + _LEAST_GAIN):
        raise InputError(
            f"The file's boxes match the model's only if each is {_FORMS[form]}, in {unit}. {_RULE}"
        )
    if not is_by_name:
        _refuse_other_classes(pairs, ious("xywh", "pixels"))


def _refuse_other_classes(pairs: Sequence[tuple[Drawn, Found]], ious: Sequence[Array]) -> None:
    is_found = np.concatenate([table.max(axis=1) >= _FOUND_IOU for table in ious])
    is_right = np.concatenate(
        [
            picture.indices == best.indices[table.argmax(axis=1)]
            for (picture, best), table in zip(pairs, ious, strict=True)
        ]
    )
    if is_found.mean() >= 0.5 and is_right[is_found].mean() < _LEAST_CLASSES_RIGHT:
        raise InputError(
            "The model finds the file's boxes but gives them other classes, so the two number "
            "their categories differently. Convert it again with --labels, and they go by name."
        )
