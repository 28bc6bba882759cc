"""The range of a static activation, from a histogram whose size is fixed."""

from dataclasses import dataclass

import numpy as np

from edgekit.common.arrays import Array

# The top bits of a float32 are its sign and a logarithm: with these, 16 bins to an octave.
_DROPPED_BITS = 19
_BINS = 1 << 32 - _DROPPED_BITS
#: Of a larger tensor, every eleventh value stands for the others. Its ends are still exact. A
#: stride that divides a map's side, as 7 does, would meet the same columns in every row.
_MOST_COUNTED, _STRIDE = 1 << 15, 11
_CLIPS = 0.5 ** np.linspace(-0.5, 4, 55)
# Larger values than any seen will come. One is imagined at each end, which a small tensor feels.
_UNSEEN = 1.4
_HEADROOM_16_BITS = 1.5
_SMALLEST_RANGE = 1e-8


@dataclass(frozen=True)
class ActivationGrid:
    """The integers that a static activation is rounded to. A value is ``(code - zero) * scale``."""

    scale: float
    zero: int
    dtype: str

    @staticmethod
    def spanning(low: float, high: float, bits: int) -> "ActivationGrid":
        low, high, top = min(low, 0), max(high, 0), 2**bits - 1
        scale = max(high - low, _SMALLEST_RANGE) / top
        return ActivationGrid(scale, round(-low / scale), f"uint{bits}")

    def symmetric(self) -> "ActivationGrid":
        """Returns the signed grid around zero that covers this unsigned one."""
        top = int(np.iinfo(self.dtype).max)
        reach = self.scale * max(self.zero, top - self.zero)
        return ActivationGrid(reach / (top // 2), 0, self.dtype[1:])

    def codes(self, values: Array) -> Array:
        limits = np.iinfo(self.dtype)
        codes = np.rint(values / self.scale) + self.zero
        return np.asarray(codes.clip(limits.min, limits.max), self.dtype)


class Histogram:
    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, np.int64)
        self.low = self.high = 0.0
        self._tensors = 0

    def add(self, values: Array) -> None:
        flat = values.ravel()
        self.low, self.high = float(flat.min(initial=self.low)), float(flat.max(initial=self.high))
        stride = _STRIDE if flat.size > _MOST_COUNTED else 1
        bins = flat[self._tensors % stride :: stride].view(np.uint32) >> _DROPPED_BITS
        self._counts += stride * np.bincount(bins, minlength=_BINS)
        self._tensors += 1

    @property
    def largest(self) -> float:
        """The largest magnitude seen. It is infinite if a value was not finite."""
        return float(np.nan_to_num(np.maximum(-self.low, self.high), nan=np.inf, posinf=np.inf))

    def grid(self, bits: int, floor: float = -np.inf, ceiling: float = np.inf) -> ActivationGrid:
        """Returns the grid with the least squared error.

        Beyond ``floor`` and ``ceiling``, none counts.
        """
        room = _HEADROOM_16_BITS if bits > 8 else 1
        low, high = max(self.low * room, floor), min(self.high * room, ceiling)
        if bits > 8:
            return ActivationGrid.spanning(low, high, bits)
        used = np.flatnonzero(self._counts)
        used = used[used % (_BINS // 2) > 0]  # Zero is exact on every grid.
        middles = ((2 * used + 1) << _DROPPED_BITS - 1).astype(np.uint32).view(np.float32)
        values, counts = middles.astype(float).clip(low, high), self._counts[used]
        values = np.append(values, np.clip([_UNSEEN * low, _UNSEEN * high], floor, ceiling))
        counts = np.append(counts, [1, 1])
        lows, highs = np.maximum(low * _CLIPS, floor), np.minimum(high * _CLIPS, ceiling)
        below = np.square(np.maximum(lows[:, None] - values, 0)) @ counts
        above = np.square(np.maximum(values - highs[:, None], 0)) @ counts
        rounding = np.square((highs - lows[:, None]) / (2**bits - 1)) / 12 * counts.sum()
        costs = rounding + below[:, None] + above
        best_low, best_high = np.unravel_index(costs.argmin(), costs.shape)
        return ActivationGrid.spanning(float(lows[best_low]), float(highs[best_high]), bits)
