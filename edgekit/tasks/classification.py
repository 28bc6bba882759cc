"""The task ``classification``: a score for each class that a picture could belong to."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.bundle.manifest import Manifest, Port, TaskName
from edgekit.bundle.vision import Classes, Meaning, Scores
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.engines.engine import Engine
from edgekit.errors import InputError
from edgekit.tasks import Bar, Example, Tally
from edgekit.tasks.tensors import TensorModel, Tensors, finite
from edgekit.vision.accuracy import ClassTally
from edgekit.vision.datasets import classified
from edgekit.vision.distance import ClassDistance, Distance
from edgekit.vision.evidence import Evidence
from edgekit.vision.pictures import Picture, open_picture
from edgekit.vision.scores import best_class, by_class, by_place, label_of, scores_of, sum_to

_ROUNDING = 0.01


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str
    score: float


class PictureModel(TensorModel):
    """What the models with classes share."""

    def __init__(self, manifest: Manifest, graph: Engine) -> None:
        super().__init__(manifest, graph)
        assert manifest.classes is not None
        self._classes = manifest.classes

    @property
    def labels(self) -> list[str]:
        return [label_of(index, self._classes) for index in range(self._classes.count)]

    def _output(self, image: Picture) -> Array:
        name, output = next(iter(self.run(self.preprocess(image)).items()))
        return finite({name: output})[name]


class Classifier(PictureModel):
    def predict(self, image: Picture, *, top_k: int | None = 5) -> list[Prediction]:
        """Returns the likeliest classes, best first. ``top_k=None`` gives all."""
        if top_k is not None and (not isinstance(top_k, int) or top_k < 1):
            raise InputError(f"top_k must be at least 1, not {top_k!r}.")
        values = by_class(self._output(image), self._classes)
        scores = scores_of(values, self._classes)
        return [
            Prediction(index, label_of(index, self._classes), float(scores[index]))
            for index in np.argsort(-values.astype(float), kind="stable")[:top_k].tolist()
        ]


class Classification(Tensors):
    name: TaskName = "classification"
    noun = "an image classifier"
    model_class: type[TensorModel] = Classifier
    run_options = frozenset({"top_k"})
    metrics: Sequence[str] = ("accuracy",)
    answers_needed = "a labels.csv or a folder for each class"
    claims: Set[str] = frozenset({"labels", "scores", "class_axis"})
    bars: Mapping[str, Bar] = {
        "f32": Bar(1e-5, 0.97, 0.001),
        "f16": Bar(0.001, 0.90, 0.05),
        "w8": Bar(0.02, 0.75, 0.20),
        "w4": Bar(0.05, 0.75, 0.30),
        "w8a8": Bar(0.02, 0.85, 0.20),
        "w8a16": Bar(0.01, 0.88, 0.15),
    }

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
