"""The ways in which detectors lay out their outputs, and telling which one a model has."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from edgekit.bundle.vision import Boxes, Classes, Column, Scores
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.files.schema import changed
from edgekit.vision.scores import scores_of
from edgekit_converters.tasks.recognising.evidence import Evidence
from edgekit_zoo.vision.source import ULTRALYTICS

#: By layout, the keys of ``Boxes`` that follow from it. The thresholds are its own library's.
LAYOUTS: dict[str, dict[str, Any]] = {
    "detr": {"form": "centre", "min_score": 0.5},
    "rt-detr": {"form": "centre", "min_score": 0.5, "every_class": True},
    "ssd": {
        "form": "xyxy",
        "min_score": 0.5,
        "max_iou": 0.55,
        "every_class": True,
        "background": 0,
    },
    "ssd-nms": {"form": "xyxy", "min_score": 0.5, "background": 0},
    "tf-ssd": {"form": "yxyx", "min_score": 0.5, "background": 0},
    "yolov5": {"form": "centre", "min_score": 0.25, "max_iou": 0.45},
    "yolov8": {"form": "centre", "min_score": 0.25, "max_iou": 0.7},
    "yolov10": {"form": "xyxy", "min_score": 0.25},
}
#: Ultralytics' RT-DETR gives one table, and has that library's threshold.
_RT_DETR_IN_ONE_TABLE = {"min_score": 0.25, "every_class": False}

_FEWEST_CANDIDATES = 10
#: Shares of a side stay below this, and some of a detector's pixels are above it.
_LARGEST_SHARE = 4
_NEARLY_ALL = 0.95
#: The width of a row that holds a place, a score and a class.
_CHOSEN_WIDTH = 6
_YOLO_STRIDES, _YOLOV5_ANCHORS = ((8, 16, 32), (8, 16, 32, 64)), 3
_NOTHING = {"background", "__background__", "???", "n/a", "none", "unlabeled", "no object"}


@dataclass(frozen=True)
class Reading:
    """One way to read the outputs."""

    boxes: Boxes
    #: ``None`` if the model gives each box's class as a number, which does not tell their count.
    count: int | None
    scores: Scores
    #: Whether the values rule out the layouts that have the same shapes.
    is_telling: bool

    def takes(self, labels: list[str]) -> bool:
        spare = 0 if self.boxes.background is None else 1
        return self.count is None or self.count - len(labels) in (0, spare)

    def classes(self, labels: list[str] | None, seen: int) -> Classes:
        """Labels may leave out the background. ``seen`` is the highest class that was given."""
        background = self.boxes.background
        if labels and background is not None:
            has_it = len(labels) == self.count if self.count else labels[0].lower() in _NOTHING
            labels = (
                labels if has_it else [*labels[:background], "background", *labels[background:]]
            )
        count = self.count or len(labels or ()) or seen + 1
        return Classes(count=count, labels=labels, scores=self.scores, axis=2)


class _Outputs:
    """The outputs for all trial pictures, as tables."""

    def __init__(self, evidence: Evidence) -> None:
        self.size, self.names = evidence.pixels.size, list(evidence.outputs[0])
        self._trials = [list(outputs.values()) for outputs in evidence.outputs]
        self.shapes = [output.shape for output in self._trials[0]]

    def table(self, output: int, transposed: bool = False) -> Array:
        """Joins the rows of all trials. An output of one axis besides the batch is one column."""
        tables = []
        for values in (trial[output] for trial in self._trials):
            if values.ndim == 3 or (values.ndim == 2 and self.is_of_places(output)):
                rows = values.swapaxes(-1, -2) if transposed else values
                tables.append(rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1]))
            else:
                tables.append(values.reshape(-1, 1))
        return np.concatenate(tables).astype(np.float32)

    def is_of_places(self, output: int) -> bool:
        shapes = {trial[output].shape for trial in self._trials}
        is_table = all(s[-1:] == (4,) and s[:-2] in ((), (1,)) and len(s) > 1 for s in shapes)
        return is_table and shapes != {(1, 4)}

    def reading(self, layout: str, place: int, scores: Column, **more: Any) -> Boxes:
        columns = {"place": Column(output=place), "scores": scores, "in_pixels": False}
        boxes = Boxes(layout=layout, **LAYOUTS[layout] | more, **columns)
        places = self.places(boxes)
        in_pixels = places.max() > _LARGEST_SHARE if len(places) else layout.startswith("yolo")
        return changed(boxes, in_pixels=bool(in_pixels))

    def places(self, boxes: Boxes) -> Array:
        """Returns the four numbers of each box. Rows that only pad a table tell nothing."""
        places = self.table(boxes.place.output, boxes.transposed)[:, :4]
        is_box = (places > 0).any(axis=1)
        if boxes.index:
            scores = self.table(boxes.scores.output, boxes.transposed)[:, boxes.scores.start]
            is_box &= scores > 0 if scores.any() else True
        return np.asarray(places[is_box])

    def has_constraint(self, boxes: Boxes) -> bool:
        """Says whether the four numbers can be boxes of this form, mostly inside the picture."""
        if not len(places := self.places(boxes)):
            return True
        shares = places / (max(self.size) if boxes.in_pixels else 1)
        are_near = ((shares > -0.5) & (shares < 1.5)).all(axis=1).mean() > 0.5
        are_corners = (places[:, 2:] >= places[:, :2]).all(axis=1).mean() > _NEARLY_ALL
        # A large box's centre and size look like corners, so a few such rows leave both open.
        # Only corners come as a short list in pixels.
        is_certain = boxes.in_pixels or len(np.unique(places, axis=0)) >= _FEWEST_CANDIDATES
        are_sizes = (places[:, 2:] >= 0).all() and not (are_corners and is_certain)
        return bool(are_near and (are_sizes if boxes.form == "centre" else are_corners))

    def is_transposed(self, output: int) -> bool:
        """Says whether an output has its candidates along the last axis."""
        shapes = [trial[output].shape for trial in self._trials]
        return all(shape[2] > shape[1] and shape[2] != _CHOSEN_WIDTH for shape in shapes)


def _are_chances(values: Array) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def _are_whole(values: Array) -> bool:
    return bool(((values == values.round()) & (values >= 0)).all())


def _with_two_tables(outputs: _Outputs) -> Iterator[Reading]:
    """DETR, RT-DETR and SSD give ``[1, n, classes]`` and ``[1, n, 4]``."""
    tables = [n for n, shape in enumerate(outputs.shapes) if len(shape) == 3 and shape[0] == 1]
    pairs = [
        (place, scores)
        for place, scores in permutations(tables, 2)
        if outputs.shapes[place] == (1, outputs.shapes[scores][1], 4)
    ]
    # Of several, the boxes are the output that is named so, or else the later one.
    pairs.sort(key=lambda pair: ("box" not in outputs.names[pair[0]].lower(), pair[1], pair[0]))
    for place, scores in pairs[:1]:
        values, column = outputs.table(scores), Column(output=scores)
        count, are_given = values.shape[1], _are_chances(values)
        kind: Scores = "given" if are_given else "softmax"
        shares = scores_of(values, Classes(count=count, labels=None, scores=kind, axis=2)).mean(0)
        # Most candidates are of nothing: one class says so, or all of them are unlikely.
        is_quiet = np.median(values, axis=0).max() < (0.3 if are_given else -1)
        first, last = (shares[[0, -1]] > 0.5) & ~is_quiet
        if count > 1:
            yield Reading(outputs.reading("ssd", place, column), count, kind, first)
            detr = outputs.reading("detr", place, column, background=count - 1)
            yield Reading(detr, count, kind, last)
        each: Scores = "given" if are_given else "sigmoid"
        yield Reading(outputs.reading("rt-detr", place, column), count, each, is_quiet)


def _with_chosen_classes(outputs: _Outputs) -> Iterator[Reading]:
    """After suppression in the graph, boxes, classes and scores are an output each."""
    for place in filter(outputs.is_of_places, range(len(outputs.shapes))):
        shape, rows = outputs.shapes[place][:-1], len(outputs.table(place))
        lists = [n for n, other in enumerate(outputs.shapes) if other == shape]
        columns = {n: outputs.table(n) for n in lists if len(outputs.table(n)) == rows}
        names = {n: outputs.names[n].lower() for n in columns}
        whole = [n for n in columns if _are_whole(columns[n]) and "score" not in names[n]]
        named = [n for n in whole if "class" in names[n] or "label" in names[n]] or whole
        scores = [n for n in columns if _are_chances(columns[n]) and n not in named]
        if len(named) == len(scores) == 1:
            is_tensorflows = outputs.names[place].startswith("detection_boxes")
            is_usual = len(outputs.shapes) == 3 and not is_tensorflows
            for layout, is_telling in (("ssd-nms", is_usual), ("tf-ssd", is_tensorflows)):
                index = Column(output=named[0])
                boxes = outputs.reading(layout, place, Column(output=scores[0]), index=index)
                yield Reading(boxes, None, "given", is_telling)
            return


def _with_one_table(outputs: _Outputs) -> Iterator[Reading]:
    """YOLO and Ultralytics' RT-DETR give a box's place and its scores in one row."""
    if len(shape := outputs.shapes[0]) != 3 or shape[0] != 1:
        return
    transposed = outputs.is_transposed(0)
    rows, width = shape[:0:-1] if transposed else shape[1:]
    table, (height, across) = outputs.table(0, transposed), outputs.size
    cells = [sum(-(-height // s) * -(-across // s) for s in each) for each in _YOLO_STRIDES]
    has_cells, has_anchors = transposed and rows in cells, rows / _YOLOV5_ANCHORS in cells
    fifth, sixth = Column(output=0, start=4), Column(output=0, start=5)

    def read(layout: str, scores: Column, **more: Any) -> Boxes:
        return outputs.reading(layout, 0, scores, transposed=transposed, **more)

    if width == _CHOSEN_WIDTH and _are_chances(table[:, 4]) and _are_whole(table[:, 5]):
        yield Reading(read("yolov10", fifth, index=sixth), None, "given", True)
        centres = read("rt-detr", fifth, index=sixth, **_RT_DETR_IN_ONE_TABLE)
        if len(outputs.places(centres)) and not transposed:
            yield Reading(centres, None, "given", not has_anchors)
    if width > 4 and _are_chances(table[:, 4:]):
        yield Reading(read("yolov8", fifth), width - 4, "given", has_cells)
        if width > 5:
            yield Reading(read("yolov5", sixth, objectness=fifth), width - 5, "given", has_anchors)
        each = read("rt-detr", fifth, **_RT_DETR_IN_ONE_TABLE)
        if len(outputs.places(each)) and not (transposed or each.in_pixels):
            yield Reading(each, width - 4, "given", False)


def read_layout(evidence: Evidence, is_detector: bool) -> tuple[Boxes, Classes] | None:
    """Returns how to read the outputs, or ``None`` if they are no detector's.

    Raises ``InputError`` if several layouts fit, or if the outputs held no box to tell by.
    """
    outputs, user, library = _Outputs(evidence), evidence.user, evidence.library
    shapes = " and ".join(str(list(shape)) for shape in outputs.shapes)
    finders = _with_chosen_classes, _with_two_tables, _with_one_table
    readings = next(filter(None, (list(find(outputs)) for find in finders)), [])
    is_ultralytics = library.boxes == ULTRALYTICS and not user.boxes
    stated = None if is_ultralytics else user.boxes or library.boxes
    if not stated or user.boxes:
        readings = [reading for reading in readings if outputs.has_constraint(reading.boxes)]
    if is_ultralytics:
        readings = list(filter(_is_exported_by_ultralytics, readings)) or readings
    if stated and not (readings := [r for r in readings if r.boxes.layout == stated]):
        raise InputError(f"The model gives {shapes}, which are not the outputs of {stated}.")
    if not readings or not (is_detector or _has_many_boxes(outputs, readings[0])):
        return None
    if user.labels:
        counts = " or ".join(sorted({str(reading.count) for reading in readings}))
        if not (readings := [reading for reading in readings if reading.takes(user.labels)]):
            raise InputError(
                f"`labels=` has {len(user.labels)} names, and the model has {counts} classes."
            )
    is_named = bool(stated) or is_ultralytics
    flags = " or ".join(dict.fromkeys(f'`boxes="{r.boxes.layout}"`' for r in readings))
    if not is_named and not any(len(outputs.places(reading.boxes)) for reading in readings):
        raise InputError(
            f"The model gives {shapes}, and found nothing in the pictures that it was tried on. "
            "Give photos of its objects as `verify_data=`. They tell its layout, which you can "
            f'also state: {flags}. If it is no detector, say `task="tensors"`.'
        )
    is_settled = len(readings) == 1 and (is_named or readings[0].boxes.layout.startswith("yolo"))
    if len(chosen := readings if is_settled else [r for r in readings if r.is_telling]) != 1:
        raise InputError(
            f"The model gives {shapes}, and its values do not tell how to read them as boxes. "
            f'Say how: {flags}. If it is no detector, say `task="tensors"`.'
        )
    return chosen[0].boxes, _classes(chosen[0], outputs, evidence)


def _is_exported_by_ultralytics(reading: Reading) -> bool:
    """In ONNX files of Ultralytics, RT-DETR's boxes are shares and YOLO's are pixels."""
    boxes = reading.boxes
    fits = {"yolov8": boxes.transposed, "yolov10": boxes.in_pixels, "rt-detr": not boxes.in_pixels}
    return fits.get(boxes.layout, False)


def _has_many_boxes(outputs: _Outputs, reading: Reading) -> bool:
    boxes = reading.boxes
    rows = outputs.shapes[boxes.place.output][-1 if boxes.transposed else -2]
    return boxes.index is not None or rows >= _FEWEST_CANDIDATES


def _classes(reading: Reading, outputs: _Outputs, evidence: Evidence) -> Classes:
    known, index = evidence.library.labels, reading.boxes.index
    labels = evidence.user.labels or (known if known and reading.takes(known) else None)
    seen = outputs.table(index.output, reading.boxes.transposed)[:, index.start] if index else 0
    highest = int(np.max(seen, initial=0))
    if highest >= (classes := reading.classes(labels, highest)).count:
        raise InputError(f"`labels=` has too few names: the model gives class {highest}.")
    return changed(classes, scores=evidence.user.scores or classes.scores)
