"""Recognising and scoring a classifier."""

from collections.abc import Iterator, Sequence, Set
from pathlib import Path

import numpy as np

from edgekit.bundle.manifest import Port, TaskName
from edgekit.bundle.vision import Classes, Meaning, Scores
from edgekit.common.progress import track
from edgekit.errors import InputError
from edgekit.vision.pictures import open_picture
from edgekit.vision.scores import best_class, by_class
from edgekit_converters.tasks import Example, GraphTask, Tally
from edgekit_converters.tasks.datasets.class_folders import classified
from edgekit_converters.tasks.recognising.evidence import Evidence, by_place, sum_to
from edgekit_converters.tasks.scoring.accuracy import ClassTally
from edgekit_converters.tasks.scoring.distance import ClassDistance, Distance

_ROUNDING = 0.01


class Classification(GraphTask):
    name: TaskName = "classification"
    metrics: Sequence[str] = ("accuracy",)
    answers_needed = "a labels.csv or a folder for each class"
    claims: Set[str] = frozenset({"labels", "scores", "class_axis"})

    def recognise(self, evidence: Evidence) -> Meaning | None:
        output = evidence.first_outputs[0]
        if not gives_scores(evidence) or max(output.shape) != output.size:
            return None
        axis = 1 + int(np.argmax(output.shape[1:]))
        return Meaning(evidence.pixels, classes_along(axis, evidence))

    def distance(self, meaning: Meaning) -> Distance:
        assert meaning.classes
        return ClassDistance(meaning.classes)

    def examples(self, data: Path, meaning: Meaning) -> Iterator[Example]:
        assert meaning.classes and meaning.preprocess
        answers, side = classified(data, meaning.classes), max(meaning.preprocess.resize)
        paths = track(list(answers), "Evaluating")
        return ((open_picture(path, side), answers[path]) for path in paths)

    def tally(self, meaning: Meaning, inputs: Sequence[Port]) -> Tally:
        classes = meaning.classes
        assert classes
        return ClassTally(classes, lambda output, _: best_class(by_class(output, classes), classes))


def gives_scores(evidence: Evidence) -> bool:
    """A list that grows with what the model finds is no row of scores."""
    first, *others = evidence.first_outputs
    is_steady = all(other.shape == first.shape for other in others)
    return evidence.is_one_batch and is_steady and first.dtype == np.float32


def classes_along(axis: int, evidence: Evidence) -> Classes:
    """Describes the classes that lie along this axis of the first output."""
    count, labels = evidence.first_outputs[0].shape[axis], evidence.user.labels
    if labels is not None and len(labels) != count:
        raise InputError(f"`labels=` has {len(labels)} names, and the model has {count} classes.")
    known = evidence.library.labels if len(evidence.library.labels or ()) == count else None
    scores = evidence.user.scores or _kind_of_scores(evidence, axis)
    return Classes(count=count, labels=labels or known, scores=scores, axis=axis)


def _kind_of_scores(evidence: Evidence, axis: int) -> Scores:
    """Logits that happen to lie between 0 and 1 leave that range when the input is loud."""
    loud = [next(iter(outputs.values())) for outputs in evidence.loud_outputs]
    usual = by_place(evidence.first_outputs, axis)
    of_logits: Scores = "sigmoid" if usual.shape[1] == 1 else "softmax"
    if stated := evidence.library.scores:
        return of_logits if stated == "softmax" else stated
    every = by_place([*evidence.first_outputs, *loud], axis)
    every = every[np.isfinite(every).all(axis=1)]
    if sum_to(1, usual) or (np.abs(every - 0.5) <= 0.5 + _ROUNDING).all():
        return "given"
    if sum_to(100, usual):
        raise InputError(
            "The model's outputs sum to 100, so they could be percentages or logits. Have it give "
            "probabilities, or say `scores='given'` or `scores='softmax'`."
        )
    return of_logits


TASK = Classification()
