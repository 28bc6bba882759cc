"""A detector's boxes as arrays, for tools that have its outputs and compare them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.binding.vision import GraphModel
from edgekit.bundle.vision import Meaning
from edgekit.common.arrays import Array

_MOST_CANDIDATES = 3000


@dataclass(frozen=True)
class Found:
    """Boxes, best first."""

    #: ``[n, 4]``: left, top, right and bottom.
    corners: Array
    scores: Array
    indices: Array

    def __getitem__(self, chosen: Array | slice | list[int]) -> "Found":
        return Found(self.corners[chosen], self.scores[chosen], self.indices[chosen])

    def __len__(self) -> int:
        return len(self.scores)

    def moved_to(self, corners: Array) -> "Found":
        """Gives the boxes these corners, and drops those that then have no area."""
        has_area = np.asarray((corners[:, 2:] > corners[:, :2]).all(axis=1))
        return Found(corners, self.scores, self.indices)[has_area]


def corners_of(places: Array, form: str) -> Array:
    if form == "centre":
        return np.hstack([places[:, :2] - places[:, 2:] / 2, places[:, :2] + places[:, 2:] / 2])
    return places[:, [1, 0, 3, 2]] if form == "yxyx" else places


def overlaps(first: Array, second: Array) -> Array:
    """Returns the IoU of each box of the first with each of the second."""

    def area(low: Array, high: Array) -> Array:
        return np.asarray((high - low).clip(0).prod(axis=-1))

    a, b = first[:, None], second[None]
    shared = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    union = area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared
    return np.asarray(shared / np.maximum(union, 1e-12))


def _found(outputs: Sequence[Array], meaning: Meaning, **request: object) -> Found:
    """Reads the outputs as ``predict`` does. They must be finite."""
    assert meaning.classes
    classes = meaning.classes.model_dump(exclude={"labels"})
    model = GraphModel.without_graph(
        "detection", preprocess=meaning.preprocess, classes=classes, boxes=meaning.boxes
    )
    table = np.empty((_MOST_CANDIDATES, 6), np.float32)
    rows = table[: model.run("boxes", request, tensors=outputs, output=table)["count"]].copy()
    return Found(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))


def candidates(outputs: Sequence[Array], meaning: Meaning, min_score: float) -> Found:
    """Returns the boxes that reach the score, as shares of the input's sides. They may overlap."""
    return _found(outputs, meaning, min_score=min_score, suppress=False)


def boxes_in_input(outputs: Sequence[Array], meaning: Meaning, min_score: float) -> Found:
    """Returns the candidates that overlap no better one of their class too much."""
    return _found(outputs, meaning, min_score=min_score)


def boxes_in_photo(
    outputs: Sequence[Array], meaning: Meaning, size: tuple[int, int], min_score: float
) -> Found:
    """Returns the boxes in the pixels of a photo of this width and height, and cut to its edges."""
    found = _found(outputs, meaning, min_score=min_score, size=size)
    return found.moved_to(found.corners.astype(float))
