"""The class that ``edgekit.load`` returns for an image classifier."""

from dataclasses import dataclass

import numpy as np

from edgekit._errors import InputError
from edgekit._vision.picture_model import PictureModel
from edgekit._vision.pictures import Picture
from edgekit._vision.scores import by_class, label_of, scores_of


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str
    score: float


class Classifier(PictureModel):
    def predict(self, image: Picture, *, top_k: int | None = 5) -> list[Prediction]:
        """The likeliest classes, best first. ``top_k=None`` gives all."""
        if top_k is not None and (not isinstance(top_k, int) or top_k < 1):
            raise InputError(f"top_k must be at least 1, not {top_k!r}.")
        values = by_class(self._output(image), self._classes)
        scores = scores_of(values, self._classes)
        return [
            Prediction(index, label_of(index, self._classes), float(scores[index]))
            for index in np.argsort(-values.astype(float), kind="stable")[:top_k].tolist()
        ]
