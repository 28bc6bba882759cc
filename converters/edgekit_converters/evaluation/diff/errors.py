"""Each layer's error, summed over samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.bundle.manifest import LayerRecord
from edgekit.common.arrays import Array


@dataclass(frozen=True)
class LayerError:
    """Errors are relative to the float output's size, and ``None`` if they are not finite."""

    name: str
    bits: int
    #: The layer's error in the whole model, which includes what earlier layers have lost.
    accumulated: float | None
    #: When it is given the float model's input.
    isolated: float | None


class ErrorSums:
    def __init__(self, layers: Sequence[LayerRecord]) -> None:
        self._layers = layers
        #: For each layer, the squares of the float output and of the two errors.
        self._sums = {layer.name: np.zeros(3) for layer in layers}

    def add(self, layer: LayerRecord, truth: Array, in_model: Array, alone: Array) -> None:
        truth = truth.astype(float)
        with np.errstate(invalid="ignore", over="ignore"):
            squares = [np.square(x).sum() for x in (truth, in_model - truth, alone - truth)]
            self._sums[layer.name] += squares

    def errors(self) -> list[LayerError]:
        rows = []
        for layer in self._layers:
            energy, *errors = self._sums[layer.name]
            ratios = (math.sqrt(error / max(energy, 1e-30)) for error in errors)
            figures = (ratio if math.isfinite(ratio) else None for ratio in ratios)
            rows.append(LayerError(layer.name, layer.bits, *figures))
        return rows
