"""The task ``detection``: a box, a class and a score for each object in a picture."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from edgekit.bundle.manifest import Port
from edgekit.bundle.vision import Meaning
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.errors import InputError
from edgekit.tasks import Bar, Example, Tally
from edgekit.tasks.classification import PictureModel
from edgekit.tasks.tensors import Tensors, finite
from edgekit.vision.box_distance import BoxDistance
from edgekit.vision.box_layouts import read_layout
from edgekit.vision.boxes import Found, boxes_in_photo
from edgekit.vision.coco import Truth, annotated, mean_average_precision
from edgekit.vision.distance import Distance
from edgekit.vision.evidence import Evidence
from edgekit.vision.painting import Box, with_boxes
from edgekit.vision.pictures import Picture, open_picture, open_reduced
from edgekit.vision.scores import label_of

#: mAP ranks all boxes, so it takes nearly all, up to COCO's limit for a picture.
_MAP_MIN_SCORE, _MAP_BOXES = 0.001, 100


@dataclass(frozen=True)
class Detection:
    index: int
    label: str
    score: float
    #: Left, top, right and bottom, in the pixels of the upright picture.
    box: Box


class Detector(PictureModel):
    def predict(self, image: Picture, *, min_score: float | None = None) -> list[Detection]:
        """Returns the objects, best first. The default of ``min_score`` is the bundle's."""
        meaning = self._manifest.meaning
        assert meaning.boxes and meaning.preprocess
        least = meaning.boxes.min_score if min_score is None else min_score
        if not isinstance(least, int | float) or not 0 <= least <= 1:
            raise InputError(f"`min_score=` must be from 0 to 1, not {min_score!r}.")
        picture, size = open_reduced(image, max(meaning.preprocess.resize))
        outputs = finite(self.run(self.preprocess(picture)))
        found = boxes_in_photo(list(outputs.values()), meaning, size, least)
        rows = zip(
            found.indices.tolist(), found.scores.tolist(), found.corners.tolist(), strict=True
        )
        return [Detection(n, label_of(n, self._classes), s, tuple(box)) for n, s, box in rows]

    @staticmethod
    def draw(image: Picture, detections: Sequence[Detection]) -> Image.Image:
        """Returns the picture with these boxes on it."""
        best_last = ((d.box, d.index, f"{d.label} {d.score:.0%}") for d in reversed(detections))
        return with_boxes(open_picture(image), best_last)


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


class DetectionTask(Tensors):
    name = "detection"
    noun = "an object detector"
    model_class = Detector
    run_options = frozenset({"output", "min_score"})
    metrics, answers_needed = ("map", "map_50"), "a JSON file of boxes in COCO's format"
    claims = frozenset({"labels", "scores", "boxes"})
    bars: Mapping[str, Bar] = {
        "f32": Bar(None, 0.97, 0.01),
        "f16": Bar(None, 0.95, 0.10),
        "w8": Bar(None, 0.85, 0.35),
        "w4": Bar(None, 0.80, 0.45),
        "w8a8": Bar(None, 0.85, 0.35),
        "w8a16": Bar(None, 0.88, 0.30),
    }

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
