"""What a bundle may take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from edgekit.common.units import BYTES, JOULES, MILLISECONDS, parse_amount
from edgekit.errors import InputError


@dataclass(frozen=True)
class Kind:
    flag: str
    title: str
    units: dict[str, float]
    #: The unit to show, and the style of its number.
    shown: tuple[str, str]
    #: The share of the limit that is left for the noise of a later measurement.
    spare: float = 0

    def spelled(self, value: float) -> str:
        unit, style = self.shown
        return f"{value / self.units.get(unit, 1):{style}} {unit}".strip()


#: The figures that can be limited, by their keys.
KINDS = {
    "latency_ms": Kind("max_latency", "Latency", MILLISECONDS, ("ms", ",.1f"), 0.07),
    "peak_rss_bytes": Kind("max_memory", "Memory", BYTES, ("MB", ",.0f"), 0.02),
    "energy_j": Kind("max_energy", "Energy", JOULES, ("J", ".3g"), 0.07),
    "size_bytes": Kind("max_size", "Size", BYTES, ("MB", ",.1f")),
    "kl": Kind("max_kl", "KL", {}, ("", ".2g")),
}


@dataclass(frozen=True)
class Limits:
    most: dict[str, float]

    @staticmethod
    def of(flags: Mapping[str, str | float | None]) -> "Limits":
        most = {}
        for key, kind in KINDS.items():
            if (given := flags.get(kind.flag)) is None:
                continue
            name = f"--{kind.flag.replace('_', '-')}"
            most[key] = parse_amount(given, kind.units, name) if isinstance(given, str) else given
            if not 0 < most[key] < math.inf:
                raise InputError(f"{name} must be a number above 0.")
        return Limits(most)

    def misses(self, figures: Mapping[str, float]) -> dict[str, float]:
        """Returns, for each figure that is over its limit, the factor by which it is."""
        usable = {key: most * (1 - KINDS[key].spare) for key, most in self.most.items()}
        ratios = {key: figures[key] / most for key, most in usable.items() if key in figures}
        return {key: ratio for key, ratio in ratios.items() if ratio > 1}

    def worst_miss(self, figures: Mapping[str, float]) -> float:
        return max(self.misses(figures).values(), default=0)

    def explain(self, figures: Mapping[str, float]) -> str:
        parts = []
        for key in self.misses(figures):
            kind, how = KINDS[key], "over" if figures[key] > self.most[key] else "too near"
            values = kind.spelled(figures[key]), kind.spelled(self.most[key])
            parts.append(f"{kind.title} of {values[0]} is {how} {values[1]}")
        return "; ".join(parts)
