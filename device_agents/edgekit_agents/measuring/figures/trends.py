"""Speed that changes while it is measured."""

from collections.abc import Sequence
from itertools import combinations
from statistics import median

from pydantic import BaseModel

_DRIFT = 0.05
_SLOWED = 0.9


class Sustained(BaseModel):
    """How the speed held up in a long run. Rates are decoded tokens, or inferences, per second."""

    rate_at_first: float
    #: When the rate fell below 90% of that for good. ``None`` if it never did.
    time_to_throttle_s: float | None
    rate_after: float | None
    #: When a sensor first reported throttling.
    reported_at_s: float | None = None


def drift(values: Sequence[float]) -> float | None:
    """Returns the change from the first third to the last, if it is both steady and large."""
    if len(values) < 3:
        return None
    thinned = values[:: len(values) // 200 + 1]
    signs = [(b > a) - (b < a) for a, b in combinations(thinned, 2)]
    third = max(len(values) // 3, 1)
    change = median(values[-third:]) / median(values[:third]) - 1
    # Three values are in order one time in three by chance, so they must differ by more.
    least = _DRIFT * (2 if len(values) < 5 else 1)
    return change if abs(sum(signs)) >= 0.7 * len(signs) and abs(change) > least else None


def drift_flags(times: Sequence[float], what: str) -> list[str]:
    if not (change := drift(times)):
        return []
    return [f"drift: the time changed by {change:+.0%} from the first {what} to the last"]


def throttling(starts_s: Sequence[float], rates: Sequence[float]) -> Sustained:
    window = max(len(rates) // 40, min(3, len(rates)))
    first = median(rates[:window])
    smooth = [median(rates[n : n + window]) for n in range(len(rates) - window + 1)]
    fast = [n for n, rate in enumerate(smooth) if rate >= _SLOWED * first]
    if fast[-1] == len(smooth) - 1:
        return Sustained(rate_at_first=first, time_to_throttle_s=None, rate_after=None)
    onset = fast[-1] + 1 + window // 2
    return Sustained(
        rate_at_first=first,
        time_to_throttle_s=starts_s[onset] - starts_s[0],
        rate_after=median(rates[onset:]),
    )
