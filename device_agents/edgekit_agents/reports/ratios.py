"""How much a cost has grown between two sets of trials, and how sure that is.

Noise multiplies a time, so the arithmetic is on logarithms. A few trials tell little of their own
noise, so each figure borrows from the others as far as their noise is alike. That is the moderated
t of Smyth's "Linear models and empirical Bayes methods" (2004).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.common.arrays import Array
from edgekit.common.plugins import need

CONFIDENCE = 0.95
#: The chance that noise alone makes any of the costs look certainly higher.
FALSE_ALARM = 0.03

#: Equal trials have no variance, which has no logarithm.
_LEAST_VARIANCE = 1e-10
#: The range that is searched for the degrees of freedom that the others lend.
_LEAST_LENT, _MOST_LENT = 1e-3, 1e6


@dataclass(frozen=True)
class Growth:
    """The new cost over the baseline's."""

    ratio: float
    #: The true ratio is below this, with ``CONFIDENCE``.
    at_most: float
    #: The true ratio is above 1, even allowing for how many costs were compared.
    is_certain: bool


def growths(pairs: Sequence[tuple[Sequence[float], Sequence[float]]]) -> list[Growth]:
    """Compares each cost's trials before and after. Each side needs two values above zero."""
    if not pairs:
        return []
    student = need("scipy.stats", "plots").t
    logs = [(np.log(before), np.log(after)) for before, after in pairs]
    gaps = np.array([new.mean() - old.mean() for old, new in logs])
    squares = np.array([old.var() * len(old) + new.var() * len(new) for old, new in logs])
    freedom = np.array([len(old) + len(new) - 2 for old, new in logs])
    variances, freedom = _moderated(np.maximum(squares / freedom, _LEAST_VARIANCE), freedom)
    errors = np.sqrt(variances * [1 / len(old) + 1 / len(new) for old, new in logs])
    highest = gaps + student.ppf(CONFIDENCE, freedom) * errors
    lowest = gaps - student.isf(FALSE_ALARM / len(pairs), freedom) * errors
    return [
        Growth(math.exp(gap), math.exp(high), bool(low > 0))
        for gap, high, low in zip(gaps, highest, lowest, strict=True)
    ]


def _moderated(variances: Array, freedom: Array) -> tuple[Array, Array]:
    """Returns the variances drawn toward their common value, and their degrees of freedom."""
    if len(variances) == 1:
        return variances, freedom
    special, optimize = need("scipy.special", "plots"), need("scipy.optimize", "plots")

    def spread_of(degrees: Array | float) -> float:
        """Returns the variance of the logarithm of a variance with these degrees of freedom."""
        return float(np.mean(special.polygamma(1, degrees / 2)))

    logs = np.log(variances) - special.digamma(freedom / 2) + np.log(freedom / 2)
    if (unexplained := logs.var(ddof=1) - spread_of(freedom)) <= spread_of(_MOST_LENT):
        lent, common = _MOST_LENT, float(np.average(variances, weights=freedom))
    else:
        lent = optimize.brentq(lambda n: spread_of(n) - unexplained, _LEAST_LENT, _MOST_LENT)
        common = math.exp(logs.mean() + special.digamma(lent / 2) - math.log(lent / 2))
    drawn = (lent * common + freedom * variances) / (lent + freedom)
    return drawn, np.minimum(freedom + lent, freedom.sum())
