"""What calibration remembers of a matrix's inputs. Its size does not depend on the tokens."""

import numpy as np

from edgekit.common.arrays import Array

# The top bits of a positive float32 are a logarithm: with these, eight bins to an octave,
# from 2**-16 to 2**24.
_MANTISSA_BITS_DROPPED = 20
_FIRST_BIN, _BINS = (127 - 16) * 8, 40 * 8

BIN_EDGES: Array = (
    (np.arange(_FIRST_BIN, _FIRST_BIN + _BINS + 1, dtype=np.int32) << _MANTISSA_BITS_DROPPED)
    .view(np.float32)
    .astype(np.float64)
)


class InputStatistics:
    def __init__(self, channels: int) -> None:
        self.tokens = 0
        self.largest = 0.0
        #: The sum of outer products, which is the Hessian of the squared output error.
        self.gram = np.zeros((channels, channels), np.float32)
        #: For each channel, how many magnitudes fell between each pair of ``BIN_EDGES``.
        self.histogram = np.zeros((channels, _BINS), np.int64)

    def add(self, inputs: Array) -> None:
        self.tokens += len(inputs)
        self.gram += inputs.T @ inputs
        magnitudes = np.abs(inputs)
        self.largest = max(self.largest, float(magnitudes.max()))
        bins = (magnitudes.view(np.int32) >> _MANTISSA_BITS_DROPPED) - _FIRST_BIN
        cells = np.clip(bins, 0, _BINS - 1) + _BINS * np.arange(inputs.shape[1])
        counts = np.bincount(cells.ravel(), minlength=self.histogram.size)
        self.histogram += counts.reshape(-1, _BINS)

    def output_error(self, weight_error: Array) -> float:
        """Returns the squared error that this change of weights gives, per token."""
        return float(np.vdot(weight_error @ self.gram, weight_error)) / self.tokens
