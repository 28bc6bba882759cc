"""The class that ``edgekit.load`` returns for an image classifier."""

from dataclasses import dataclass

import numpy as np

from edgekit._bundle.manifest import Manifest
from edgekit._engines.graph import Graph
from edgekit._errors import InputError
from edgekit._vision.pictures import Picture
from edgekit._vision.scores import by_class, finite, label_of, scores_of
from edgekit._vision.tensor_model import TensorModel


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str
    score: float


class Classifier(TensorModel):
    def __init__(self, manifest: Manifest, graph: Graph) -> None:
        super().__init__(manifest, graph)
        assert manifest.classes is not None
        self._classes = manifest.classes

    @property
    def labels(self) -> list[str]:
        return [label_of(index, self._classes) for index in range(self._classes.count)]

    def predict(self, image: Picture, *, top_k: int | None = 5) -> list[Prediction]:
        """The likeliest classes, best first. ``top_k=None`` gives all."""
        if top_k is not None and (not isinstance(top_k, int) or top_k < 1):
            raise InputError(f"top_k must be at least 1, not {top_k!r}.")
        output = self.run(self.preprocess(image))[self._part.outputs[0].name]
        values = by_class(finite(output), self._classes)
        scores = scores_of(values, self._classes)
        return [
            Prediction(index, label_of(index, self._classes), float(scores[index]))
            for index in np.argsort(-values.astype(float), kind="stable")[:top_k].tolist()
        ]
