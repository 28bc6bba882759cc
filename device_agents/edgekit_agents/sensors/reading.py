"""What every sensor's parser gives."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

_Value = TypeVar("_Value")

NUMBER = r"-?\d{1,20}(?:\.\d{1,20})?"
# Outside this range, a value is a code for a block that is off or a sensor that is not fitted.
_COLDEST_C, _HOTTEST_C = -30, 150


@dataclass(frozen=True)
class Counter:
    energy_j: float
    #: The time on the counter's own clock, if it has one.
    time_s: float | None = None
    wraps_at_j: float | None = None


@dataclass(frozen=True)
class Battery:
    status: str
    #: ``None`` on battery power. ``unknown`` if the report is frozen.
    plugged: str | None
    voltage_v: float | None
    #: The current, in a unit and with a sign that the vendor chose.
    raw_current: float | None
    level_pct: float | None
    charge_ah: float | None
    current_unit: str | None = None

    @property
    def has_charger(self) -> bool:
        return self.plugged not in (None, "unknown") or self.status == "charging"

    @property
    def drains(self) -> bool:
        """Some phones say "not charging" on battery, and others while a charger feeds them."""
        return self.plugged is None and self.status in ("discharging", "not_charging")


@dataclass
class Reading:
    """One sample of one sensor."""

    time_s: float | None = None
    #: The total, if the sensor gives one.
    power_w: float | None = None
    #: The time before ``time_s`` that the power is the mean of.
    elapsed_s: float | None = None
    covers: str | None = None
    rails_w: dict[str, float] = field(default_factory=dict)
    counters: dict[str, Counter] = field(default_factory=dict)
    battery: Battery | None = None
    temps_c: dict[str, float] = field(default_factory=dict)
    throttled: bool | None = None
    details: dict[str, Any] = field(default_factory=dict)


def number(value: object) -> float | None:
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return result if math.isfinite(result) and abs(result) < 1e30 else None


def scaled(value: object, factor: float) -> float | None:
    return None if (result := number(value)) is None else result * factor


def real_temps(temps: Iterable[tuple[str, float | None]]) -> dict[str, float]:
    return {name: c for name, c in temps if c and _COLDEST_C < c < _HOTTEST_C}


def rounds(pairs: Iterable[tuple[str, _Value]]) -> Iterator[dict[str, _Value]]:
    """Groups pairs into samples. A key that comes again starts the next read."""
    current: dict[str, _Value] = {}
    for key, value in pairs:
        if key in current:
            yield current
            current = {}
        current[key] = value
    if current:
        yield current


def file_rounds(text: str) -> Iterator[dict[str, str]]:
    """Reads samples from lines of ``path:value``, as ``grep .

    FILES`` prints them. FILES`` prints them.
    """
    return rounds(re.findall(r"(?m)^[ \t]*(\S+):[ \t]*(.*?)[ \t]*$", text))
