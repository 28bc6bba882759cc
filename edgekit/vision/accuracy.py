"""Counting a classifier's or a segmenter's right answers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.bundle.vision import Classes
from edgekit.common.arrays import Array


class ClassTally:
    """Counts right answers by class. For a segmenter, each pixel is an answer."""

    def __init__(self, classes: Classes, predicted: Callable[[Array, Array], Array]) -> None:
        """``predicted`` takes an output and the right answer, and gives the model's own."""
        self._predicted, self._count = predicted, max(classes.count, 2)
        self._right, self._given, self._wanted = np.zeros((3, self._count))

    def add(self, picture: Any, answer: int | Array, outputs: dict[str, Array], run: Any) -> None:
        output, wanted = next(iter(outputs.values())), np.asarray(answer)
        counted = wanted < self._count
        given = self._predicted(output, wanted)[counted]
        wanted = wanted[counted]
        if np.isfinite(output).all():
            self._right += np.bincount(given[given == wanted], minlength=self._count)
        self._given += np.bincount(given, minlength=self._count)
        self._wanted += np.bincount(wanted, minlength=self._count)

    def figures(self) -> dict[str, float]:
        if not self._wanted.any():
            return {}
        union = self._given + self._wanted - self._right
        mean_iou = (self._right[union > 0] / union[union > 0]).mean()
        return {"accuracy": self._right.sum() / self._wanted.sum(), "mean_iou": mean_iou}
