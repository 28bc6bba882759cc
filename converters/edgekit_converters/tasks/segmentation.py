"""Recognising and scoring a segmenter."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edgekit.bundle.manifest import Port
from edgekit.bundle.vision import Classes, Meaning, Preprocess
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.errors import InputError
from edgekit.tasks.segmentation import mask_of
from edgekit.vision.pictures import open_picture
from edgekit_converters.tasks import Example, Tally
from edgekit_converters.tasks.classification import Classification, classes_along, gives_scores
from edgekit_converters.tasks.datasets.masks import mask_reader
from edgekit_converters.tasks.datasets.pairs import paired
from edgekit_converters.tasks.recognising.evidence import Evidence, by_place, sum_to
from edgekit_converters.tasks.scoring.accuracy import ClassTally

#: Padding changes the proportions of a map by less than this factor.
_SAME_PROPORTIONS = 1.25


class SegmentationTask(Classification):
    name = "segmentation"
    metrics, answers_needed = ("accuracy", "mean_iou"), "a folder named masks"

    def recognise(self, evidence: Evidence) -> Meaning | None:
        if not gives_scores(evidence) or (axis := _class_axis(evidence)) is None:
            return None
        classes, pixels = classes_along(axis, evidence), evidence.pixels
        if not (evidence.is_known or _is_plausible(evidence.first_outputs, classes, pixels)):
            return None
        if pixels.fit == "letterbox":
            raise InputError("A segmenter's mask cannot have a letterbox. Leave out its fit.")
        return Meaning(pixels if pixels.is_proportional else pixels.uncropped("stretch"), classes)

    def examples(self, data: Path, meaning: Meaning) -> Iterator[Example]:
        masks, classes = paired(data, "mask"), meaning.classes
        assert classes
        read_mask = mask_reader(list(filter(None, masks.values())), classes)

        def example(path: Path) -> Example:
            picture, mask = open_picture(path), masks[path]
            return picture, read_mask(mask, picture.size) if mask else None

        return map(example, track(list(masks), "Evaluating"))

    def tally(self, meaning: Meaning, inputs: Sequence[Port]) -> Tally:
        classes = meaning.classes
        assert classes
        return ClassTally(classes, lambda output, mask: mask_of(output, meaning, mask.shape[::-1]))


def _class_axis(evidence: Evidence) -> int | None:
    """The other two axes must have the proportions of the picture."""
    shape, size, user = evidence.first_outputs[0].shape, evidence.pixels.size, evidence.user
    if len(shape) != 4 or max(shape) == math.prod(shape):
        return None
    stretches = {
        axis: abs(math.log(height / width * size[1] / size[0]))
        for axis, (height, width) in {1: shape[2:], 3: shape[1:3]}.items()
    }
    near = [axis for axis in stretches if stretches[axis] <= math.log(_SAME_PROPORTIONS)]
    axes = [user.class_axis] if user.class_axis else [n for n in near if not stretches[n]] or near
    fitting = [axis for axis in axes if user.labels and shape[axis] == len(user.labels)] or axes
    if len(fitting) > 1:
        raise InputError(
            f"The model gives {list(shape)}, which could have its classes first or last. "
            "Say which: `class_axis=1` or `class_axis=3`."
        )
    return fitting[0] if fitting else None


def _is_plausible(outputs: list[Array], classes: Classes, pixels: Preprocess) -> bool:
    count = classes.count
    if outputs[0].size > count * math.prod(pixels.size) and count in (1, 3):
        return False  # The model enlarges its picture, and no segmenter's mask is finer than that.
    values = by_place(outputs, classes.axis)
    # One logit of a mask has both signs. A depth or a brightness has one.
    is_amount = count == 1 and classes.scores != "given" and values.min() >= 0
    are_probabilities = sum_to(1, values) or sum_to(1, np.exp(values.clip(max=1)))
    if (count == len(pixels.mean) or is_amount) and not are_probabilities:
        raise InputError(
            f"The model gives {list(outputs[0].shape)}, which could be a picture, or the "
            f"scores of {'one class' if count == 1 else f'{count} classes'} at each pixel. "
            'Say which: `task="image-to-image"`, `task="tensors"` or `task="segmentation"`.'
        )
    return True


TASK = SegmentationTask()
