"""From a detector's outputs to its boxes. Kotlin's ``Boxes.kt`` does the same."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.bundle.vision import Boxes, Column, Meaning
from edgekit.common.arrays import Array
from edgekit.errors import BundleError
from edgekit.vision.preprocess import place_in_input
from edgekit.vision.scores import scores_of

MOST_BOXES = 300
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


def _table_of(output: Array, rows: int, transposed: bool) -> Array:
    """Returns an output with a row for each candidate."""
    if not rows or output.size % rows:
        raise BundleError(f"An output of {list(output.shape)} has no rows for {rows} boxes.")
    return output.reshape(-1, rows).T if transposed else output.reshape(rows, -1)


def corners_of(places: Array, form: str) -> Array:
    if form == "centre":
        return np.hstack([places[:, :2] - places[:, 2:] / 2, places[:, :2] + places[:, 2:] / 2])
    return places[:, [1, 0, 3, 2]] if form == "yxyx" else places


def candidates(outputs: Sequence[Array], meaning: Meaning, min_score: float) -> Found:
    """Returns the boxes that reach the score, as shares of the input's sides. They may overlap."""
    boxes, classes, pixels = meaning.boxes, meaning.classes, meaning.preprocess
    assert boxes and classes and pixels
    if not (rows := outputs[boxes.place.output].shape[-1 if boxes.transposed else -2]):
        return Found(np.empty((0, 4)), np.empty(0), np.empty(0, int))

    def read(column: Column, width: int) -> Array:
        table = _table_of(outputs[column.output], rows, boxes.transposed)
        if table.shape[1] < column.start + width:
            raise BundleError(f"The model's output is not that of a {boxes.layout} detector.")
        return table[:, column.start : column.start + width].astype(np.float32)

    scores = scores_of(read(boxes.scores, 1 if boxes.index else classes.count), classes)
    if boxes.objectness:
        scores *= read(boxes.objectness, 1)
    if boxes.background is not None and not boxes.index:
        scores[:, boxes.background : boxes.background + 1] = -1
    row, index = _reaching(scores, boxes, min_score)
    corners = corners_of(read(boxes.place, 4)[row], boxes.form)
    if boxes.in_pixels:
        corners = corners / np.array(pixels.size[::-1] * 2, np.float32)
    given = read(boxes.index, 1)[row, 0].round().astype(int) if boxes.index else index
    return Found(corners, scores[row, index], given)


def _reaching(scores: Array, boxes: Boxes, min_score: float) -> tuple[Array, Array]:
    """Returns the rows and the columns of the scores that count, best first."""
    counts = (scores >= min_score) & (scores > 0)
    if not boxes.every_class:
        counts &= np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    if counts.sum() > _MOST_CANDIDATES:
        counts &= scores >= np.partition(scores[counts], -_MOST_CANDIDATES)[-_MOST_CANDIDATES]
    row, column = np.nonzero(counts)
    order = np.argsort(-scores[row, column], kind="stable")[:_MOST_CANDIDATES]
    return row[order], column[order]


def overlaps(first: Array, second: Array) -> Array:
    """Returns the IoU of each box of the first with each of the second."""

    def area(low: Array, high: Array) -> Array:
        return np.asarray((high - low).clip(0).prod(axis=-1))

    a, b = first[:, None], second[None]
    shared = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    union = area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared
    return np.asarray(shared / np.maximum(union, 1e-12))


def suppressed(found: Found, max_iou: float, most: int = MOST_BOXES) -> Found:
    """Drops each box that overlaps a better one of its class by more than ``max_iou``."""
    if max_iou >= 1:
        return found[:most]
    kept: list[int] = []
    waiting = np.arange(len(found))
    while len(waiting) and len(kept) < most:
        kept.append(best := waiting[0])
        waiting = waiting[1:]
        is_near = overlaps(found.corners[[best]], found.corners[waiting])[0] > max_iou
        waiting = waiting[~is_near | (found.indices[waiting] != found.indices[best])]
    return found[kept]


def boxes_in_photo(
    outputs: Sequence[Array], meaning: Meaning, size: tuple[int, int], min_score: float
) -> Found:
    """Returns the boxes in the pixels of a photo of this width and height, and cut to its edges."""
    assert meaning.boxes and meaning.preprocess
    found = suppressed(candidates(outputs, meaning, min_score), meaning.boxes.max_iou)
    left, top, *sides = place_in_input(size, meaning.preprocess)
    in_input = found.corners.astype(float) * (meaning.preprocess.size[::-1] * 2)
    corners = ((in_input - [left, top] * 2) / (sides * 2)).clip(0, 1) * (size * 2)
    return found.moved_to(corners)
