"""The task ``classification``: a score for each class that a picture could belong to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.bundle.manifest import Manifest, TaskName
from edgekit.bundle.vision import Classes, Preprocess
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.engines.engine import Engine
from edgekit.errors import EdgekitError, InputError
from edgekit.tasks import Answer, Bar
from edgekit.tasks.tensors import TensorModel, Tensors
from edgekit.vision.datasets import classified
from edgekit.vision.pictures import Picture, open_picture
from edgekit.vision.scores import best_class, by_class, label_of, scores_of


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str
    score: float


class PictureModel(TensorModel):
    """What classifiers and segmenters share."""

    def __init__(self, manifest: Manifest, graph: Engine) -> None:
        super().__init__(manifest, graph)
        assert manifest.classes is not None
        self._classes = manifest.classes

    @property
    def labels(self) -> list[str]:
        return [label_of(index, self._classes) for index in range(self._classes.count)]

    def _output(self, image: Picture) -> Array:
        output = self.run(self.preprocess(image))[self._part.outputs[0].name]
        if not np.isfinite(output).all():
            raise EdgekitError("The model's output for this picture is not finite.")
        return output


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
    bars: Mapping[str, Bar] = {
        "f32": Bar(1e-5, 0.97, 0.001),
        "f16": Bar(0.001, 0.90, 0.05),
        "w8": Bar(0.02, 0.75, 0.20),
        "w4": Bar(0.05, 0.75, 0.30),
        "w8a8": Bar(0.02, 0.85, 0.20),
        "w8a16": Bar(0.01, 0.88, 0.15),
    }

    def class_axes(self, output: Array, pixels: Preprocess, given_axis: int | None) -> list[int]:
        is_one_row = max(output.shape) == output.size
        return [1 + int(np.argmax(output.shape[1:]))] if is_one_row else []

    def examples(
        self, data: Path, classes: Classes, pixels: Preprocess
    ) -> Iterator[tuple[Any, Answer]]:
        answers, side = classified(data, classes), max(pixels.resize)
        paths = track(list(answers), "Evaluating")
        return ((open_picture(path, side), answers[path]) for path in paths)

    def predicted(self, output: Array, classes: Classes, answer: Array) -> Array:
        return best_class(by_class(output, classes), classes)


TASK = Classification()
