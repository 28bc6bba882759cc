"""The task ``detection``: a box, a class and a score for each object in a picture."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from edgekit.errors import InputError
from edgekit.tasks.classification import PictureModel
from edgekit.tasks.tensors import Tensors
from edgekit.vision.painting import Box, with_boxes
from edgekit.vision.pictures import Picture, open_picture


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
        if min_score is not None and not (
            isinstance(min_score, int | float) and 0 <= min_score <= 1
        ):
            raise InputError(f"`min_score=` must be from 0 to 1, not {min_score!r}.")
        frame, size = self._opened(image)
        least = None if min_score is None else float(min_score)
        found = self._predicted(frame, min_score=least, size=size)["predictions"]
        return [Detection(**each | {"box": tuple(each["box"])}) for each in found]

    @staticmethod
    def draw(image: Picture, detections: Sequence[Detection]) -> Image.Image:
        """Returns the picture with these boxes on it."""
        best_last = ((d.box, d.index, f"{d.label} {d.score:.0%}") for d in reversed(detections))
        return with_boxes(open_picture(image), best_last)


class DetectionTask(Tensors):
    name = "detection"
    noun = "an object detector"
    model_class = Detector
    run_options = frozenset({"output", "min_score"})


TASK = DetectionTask()
