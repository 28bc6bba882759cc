"""The task ``classification``: a score for each class that a picture could belong to."""

from dataclasses import dataclass

import numpy as np

from edgekit.bundle.manifest import Manifest, TaskName
from edgekit.common.arrays import Array
from edgekit.engines.engine import Engine
from edgekit.errors import InputError
from edgekit.tasks.tensors import TensorModel, Tensors, finite
from edgekit.vision.pictures import Picture
from edgekit.vision.scores import by_class, label_of, scores_of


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


TASK = Classification()
