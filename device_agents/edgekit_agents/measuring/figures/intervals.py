"""Confidence intervals of 95%, for the few trials that a measurement has."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev, variance

import numpy as np

#: Student's t at 97.5%, by degrees of freedom. Between them it is nearly linear in their inverse.
_T = {1: 12.7062, 2: 4.3027, 3: 3.1824, 4: 2.7764, 5: 2.5706, 6: 2.4469, 7: 2.3646, 8: 2.306}
_T |= {10: 2.2281, 12: 2.1788, 15: 2.1314, 20: 2.086, 30: 2.0423, 60: 2.0003, 10**9: 1.96}
#: With this many more standard errors, a real difference shows four times in five.
_POWER = 0.84
MOST_TRIALS = 200


def t_quantile(freedom: float) -> float:
    return float(np.interp(-1 / freedom, [-1 / n for n in _T], list(_T.values())))


def margin_of(values: Sequence[float]) -> float:
    """Returns half the width of the interval of their mean. It needs two values."""
    return float(t_quantile(len(values) - 1) * stdev(values) / len(values) ** 0.5)


def ratio_interval(ones: Sequence[float], others: Sequence[float]) -> tuple[float, float, float]:
    """Returns the geometric mean of the ratios of paired rounds, and the ends of its interval."""
    logs = [math.log(one / other) for one, other in zip(ones, others, strict=True)]
    middle, margin = fmean(logs), margin_of(logs)
    return math.exp(middle), math.exp(middle - margin), math.exp(middle + margin)


def differ(ones: Sequence[float], others: Sequence[float]) -> bool:
    """Says whether Welch's test tells their means apart. Single trials never differ."""
    if min(len(ones), len(others)) < 2:
        return False
    gap, errors = abs(fmean(ones) - fmean(others)), [variance(v) / len(v) for v in (ones, others)]
    if not sum(errors):
        return gap > 0
    shares = (error**2 / (len(v) - 1) for error, v in zip(errors, (ones, others), strict=True))
    return gap > t_quantile(sum(errors) ** 2 / sum(shares)) * math.sqrt(sum(errors))


def trials_to_differ(ones: Sequence[float], others: Sequence[float]) -> int | None:
    """Returns how many trials of each would likely show the present gap, if it is real.

    ``None`` if that is more than ``MOST_TRIALS``. Each side needs two values.
    """
    gap, spread = abs(fmean(ones) - fmean(others)), variance(ones) + variance(others)
    for count in range(min(len(ones), len(others)) + 1, MOST_TRIALS + 1):
        if (t_quantile(2 * count - 2) + _POWER) * math.sqrt(spread / count) < gap:
            return count
    return None
