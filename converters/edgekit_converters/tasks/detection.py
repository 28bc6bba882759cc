"""Recognising and scoring a detector."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from edgekit.bundle.manifest import Port
from edgekit.bundle.vision import Meaning
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.errors import InputError
from edgekit.vision.boxes import Found, boxes_in_photo
from edgekit.vision.pictures import open_picture
from edgekit_converters.tasks import Example, GraphTask, Tally
from edgekit_converters.tasks.datasets.coco import Truth, annotated, mean_average_precision
from edgekit_converters.tasks.recognising.box_layouts import read_layout
from edgekit_converters.tasks.recognising.evidence import Evidence
from edgekit_converters.tasks.scoring.box_distance import BoxDistance
from edgekit_converters.tasks.scoring.distance import Distance

#: mAP ranks all boxes, so it takes nearly all, up to COCO's limit for a picture.
_MAP_MIN_SCORE, _MAP_BOXES = 0.001, 100


class _BoxTally:
    def __init__(self, meaning: Meaning) -> None:
        self._meaning = meaning
        self._truths: list[Truth] = []
        self._found: list[Found] = []

    def add(self, picture: Image.Image, answer: Truth, outputs: dict[str, Array], run: Any) -> None:
        size = answer.size or picture.size
        found = boxes_in_photo(list(outputs.values()), self._meaning, size, _MAP_MIN_SCORE)
        self._truths.append(answer)
        self._found.append(found[:_MAP_BOXES])

    def figures(self) -> dict[str, float]:
        return mean_average_precision(self._truths, self._found)


class DetectionTask(GraphTask):
    name = "detection"
    metrics, answers_needed = ("map", "map_50"), "a JSON file of boxes in COCO's format"
    claims = frozenset({"labels", "scores", "boxes"})

    def recognise(self, evidence: Evidence) -> Meaning | None:
        if (reading := read_layout(evidence, evidence.is_known)) is None:
            return None
        (boxes, classes), pixels, asked = reading, evidence.pixels, evidence.user.fit
        if pixels.is_proportional:
            if boxes.in_pixels:
                raise InputError(
                    "A detector whose boxes count pixels needs an input of one size. "
                    "Give `preprocess=` a size, and no proportional fit."
                )
            return Meaning(pixels, classes, boxes)
        # The model must see the whole picture. YOLO is trained on pictures in proportion.
        is_boxed = asked == "letterbox" or (boxes.layout.startswith("yolo") and asked != "stretch")
        return Meaning(pixels.uncropped("letterbox" if is_boxed else "stretch"), classes, boxes)

    def distance(self, meaning: Meaning) -> Distance:
        return BoxDistance(meaning)

    def examples(self, data: Path, meaning: Meaning) -> Iterator[Example]:
        assert meaning.classes and meaning.boxes
        truths = annotated(data, meaning.classes, meaning.boxes.background)
        for path in track(list(truths), "Evaluating"):
            picture, truth = open_picture(path), truths[path]
            width, height = truth.size if truth and truth.size else picture.size
            # A picture may have been scaled since it was annotated, but not turned.
            if abs(width * picture.height / (height * picture.width) - 1) > 0.02:
                raise InputError(
                    f"{path} is {picture.width} x {picture.height} when upright, and its boxes "
                    f"are for {width} x {height}."
                )
            yield picture, truth

    def tally(self, meaning: Meaning, inputs: Sequence[Port]) -> Tally:
        return _BoxTally(meaning)


TASK = DetectionTask()
