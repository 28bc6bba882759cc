"""Confidence intervals of 95%, for the few trials that a measurement has."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, stdev, variance
from typing import Any

import mpmath

#: The quantile lies between the normal distribution's and that for one degree of freedom.
_QUANTILE_BOUNDS = (1.9, 13)
#: With this many more standard errors, a real difference shows four times in five.
_POWER = 0.84
MOST_TRIALS = 200


@cache
def t_quantile(freedom: float) -> float:
    """Returns Student's t at 97.5%, to the four decimals of a printed table.

    SciPy has it too, but is too large for the base install.
    """

    def both_tails(t: float) -> Any:
        return mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True)

    root = mpmath.findroot(lambda t: both_tails(t) - 0.05, _QUANTILE_BOUNDS, solver="ridder")
    return round(float(root), 4)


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
