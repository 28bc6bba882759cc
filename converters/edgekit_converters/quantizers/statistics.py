"""What calibration remembers of a matrix's inputs. Its size does not depend on the tokens."""

import numpy as np

from edgekit.common.arrays import Array

# The top bits of a positive float32 are a logarithm: with these, eight bins to an octave,
# from 2**-16 to 2**24.
_MANTISSA_BITS_DROPPED = 20
_FIRST_BIN, _BINS = (127 - 16) * 8, 40 * 8

# Each update passes over the whole Gram matrix, which costs as much as a thousand tokens do.
_TOKENS_AT_ONCE = 4096

BIN_EDGES: Array = (
    (np.arange(_FIRST_BIN, _FIRST_BIN + _BINS + 1, dtype=np.int32) << _MANTISSA_BITS_DROPPED)
    .view(np.float32)
    .astype(np.float64)
)


class InputStatistics:
    def __init__(self, channels: int, *, with_ranges: bool = True) -> None:
        """Without ranges, it keeps only the Gram matrix."""
        self._with_ranges = with_ranges
        self.tokens = 0
        self.largest = 0.0
        self._gram = np.zeros((channels, channels), np.float32)
        self._waiting: list[Array] = []
        #: For each channel, how many magnitudes fell between each pair of ``BIN_EDGES``.
        self.histogram = np.zeros((channels, _BINS), np.int64)

    @property
    def gram(self) -> Array:
        """The sum of outer products, which is the Hessian of the squared output error."""
        self._add_waiting()
        return self._gram

    def _add_waiting(self) -> None:
        if self._waiting:
            inputs, self._waiting = np.concatenate(self._waiting), []
            self._gram += inputs.T @ inputs

    def add(self, inputs: Array) -> None:
        self.tokens += len(inputs)
        self._waiting.append(inputs)
        if sum(map(len, self._waiting)) >= _TOKENS_AT_ONCE:
            self._add_waiting()
        if not self._with_ranges:
            return
        magnitudes = np.abs(inputs)
        self.largest = max(self.largest, float(magnitudes.max()))
        bins = (magnitudes.view(np.int32) >> _MANTISSA_BITS_DROPPED) - _FIRST_BIN
        cells = np.clip(bins, 0, _BINS - 1) + _BINS * np.arange(inputs.shape[1])
        counts = np.bincount(cells.ravel(), minlength=self.histogram.size)
        self.histogram += counts.reshape(-1, _BINS)

    def output_error(self, weight_error: Array) -> float:
        """Returns the squared error that this change of weights gives, per token."""
        return float(np.vdot(weight_error @ self.gram, weight_error)) / self.tokens
