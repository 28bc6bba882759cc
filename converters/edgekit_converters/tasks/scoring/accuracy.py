"""Counting a classifier's or a segmenter's right answers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.bundle.vision import Classes
from edgekit.common.arrays import Array
from edgekit.errors import InputError

#: Another numbering is the true one if it makes this share of the answers right, and at least
#: this many times as many as the stated numbering does.
_LEAST_SHARE, _LEAST_GAIN = 0.5, 3


class ClassTally:
    """Counts right answers by class. For a segmenter, each pixel is an answer."""

    def __init__(self, classes: Classes, predicted: Callable[[Array, Array], Array]) -> None:
        """``predicted`` takes an output and the right answer, and gives the model's own."""
        self._predicted, self._count = predicted, max(classes.count, 2)
        self._right, self._given, self._wanted = np.zeros((3, self._count))
        self._numberings = _other_numberings(self._count)
        self._right_if = {cause: np.zeros(self._count) for cause in self._numberings}
        self._is_of_pixels = False

    def add(self, picture: Any, answer: int | Array, outputs: dict[str, Array], run: Any) -> None:
        output, wanted = next(iter(outputs.values())), np.asarray(answer)
        counted = wanted < self._count
        given = self._predicted(output, wanted)[counted]
        self._is_of_pixels, wanted = wanted.ndim > 0, wanted[counted]
        if np.isfinite(output).all():
            self._right += np.bincount(given[given == wanted], minlength=self._count)
            for cause, classes in self._numberings.items():
                matched = wanted[given == classes[wanted]]
                self._right_if[cause] += np.bincount(matched, minlength=self._count)
        self._given += np.bincount(given, minlength=self._count)
        self._wanted += np.bincount(wanted, minlength=self._count)

    def figures(self) -> dict[str, float]:
        if not self._wanted.any():
            return {}
        self._refuse_another_numbering()
        union = self._given + self._wanted - self._right
        mean_iou = (self._right[union > 0] / union[union > 0]).mean()
        return {"accuracy": self._right.sum() / self._wanted.sum(), "mean_iou": mean_iou}

    def _refuse_another_numbering(self) -> None:
        """The model's own answers show it when the data count the classes in another way."""
        for cause, classes in self._numberings.items():
            has_class = classes >= 0
            # A mask that counts from 1 has 0 where nothing is labelled. A table has no such rows.
            if self._wanted[~has_class].any() and not self._is_of_pixels:
                continue
            moved = has_class & (classes != np.arange(self._count))
            right, total = self._right_if[cause][moved], self._wanted[moved].sum()
            least = max(_LEAST_SHARE * total, _LEAST_GAIN * self._right[moved].sum())
            if np.count_nonzero(right) > 1 and right.sum() >= least:
                raise InputError(
                    f"The data and the model seem to number the classes differently: {cause}. "
                    f"That makes {right.sum() / total:.0%} of the answers right, against "
                    f"{self._right[moved].sum() / total:.0%}. Renumber the data, or convert with "
                    "the model's own --labels and give the classes by name."
                )


def _other_numberings(count: int) -> dict[str, Array]:
    """Returns the model's class for each of the data's numbers, or -1, under each usual mistake."""
    numbers = np.arange(count)
    as_text = numbers.astype(str).argsort().argsort()
    return {
        "the data count from 1, and the model from 0": numbers - 1,
        "the model has a first class that the data lack": np.append(numbers[1:], -1),
        "the model has the numbers sorted as text, 10 before 2": as_text,
    }
