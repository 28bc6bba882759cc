"""The task ``detection``: a box, a class and a score for each object in a picture."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from edgekit.errors import InputError
from edgekit.tasks.classification import PictureModel
from edgekit.tasks.tensors import Tensors, finite
from edgekit.vision.boxes import boxes_in_photo
from edgekit.vision.painting import Box, with_boxes
from edgekit.vision.pictures import Picture, open_picture, open_reduced
from edgekit.vision.scores import label_of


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


class DetectionTask(Tensors):
    name = "detection"
    noun = "an object detector"
    model_class = Detector
    run_options = frozenset({"output", "min_score"})


TASK = DetectionTask()
