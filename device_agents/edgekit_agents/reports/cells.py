"""Trials that may be pooled, and the figures that they give."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from edgekit_agents.campaigns.store import Record
from edgekit_agents.measuring.figures.intervals import margin_of
from edgekit_agents.measuring.figures.results import BenchResult
from edgekit_agents.measuring.figures.trends import drift_flags
from edgekit_agents.sensors.reading import scaled


@dataclass(frozen=True)
class Metric:
    key: str
    title: str
    unit: str
    of: Callable[[BenchResult], float | None]
    higher_is_better: bool = False
    #: Whether the figure is energy, which means nothing apart from what its sensor covers.
    is_energy: bool = False


def _energy(key: str, figure: str, phases: Sequence[str]) -> Metric:
    """Makes a metric of a figure of the first of these phases that a result has."""
    per_token = figure.endswith("token")

    def of(result: BenchResult) -> float | None:
        found = result.energy.phases if result.energy else {}
        values = (getattr(found[name], figure) for name in phases if name in found)
        joules = next((value for value in values if value is not None), None)
        return None if joules is None or per_token != result.is_text else 1000 * joules

    title = "Energy" if figure.startswith("gross") else "Above idle"
    return Metric(key, title, "mJ/token" if per_token else "mJ", of, is_energy=True)


def _percentile(name: str) -> Callable[[BenchResult], float | None]:
    return lambda result: (result.latency_percentiles_ms or {}).get(name)


def _sustained(key: str, title: str, unit: str) -> Metric:
    return Metric(key, title, unit, lambda result: getattr(result.sustained, key, None), True)


_DECODING, _INFERRING = ("decode", "conversation", "sustained"), ("inference", "sustained")
METRICS = (
    Metric("decode_tokens_per_s", "Decode", "tokens/s", lambda r: r.decode_tokens_per_s, True),
    Metric("prefill_tokens_per_s", "Prefill", "tokens/s", lambda r: r.prefill_tokens_per_s, True),
    Metric("latency_ms", "Latency", "ms", lambda r: None if r.is_text else r.latency_ms),
    Metric("latency_p90_ms", "p90", "ms", _percentile("p90")),
    Metric("latency_p99_ms", "p99", "ms", _percentile("p99")),
    _sustained("time_to_throttle_s", "Throttles after", "s"),
    _sustained("rate_after", "Throttled rate", "per s"),
    _energy("mj_per_token", "gross_j_per_token", _DECODING),
    _energy("above_idle_mj_per_token", "above_idle_j_per_token", _DECODING),
    _energy("mj_per_inference", "gross_j", _INFERRING),
    _energy("above_idle_mj_per_inference", "above_idle_j", _INFERRING),
    Metric("load_ms", "Load", "ms", lambda r: r.load_ms),
    Metric("model_rss_mb", "Model's memory", "MB", lambda r: scaled(r.model_rss_bytes, 1e-6)),
    Metric("libraries_rss_mb", "Libraries", "MB", lambda r: scaled(r.libraries_rss_bytes, 1e-6)),
    Metric("peak_rss_mb", "Peak memory", "MB", lambda r: scaled(r.peak_rss_bytes, 1e-6)),
    Metric("max_temp_c", "Hottest", "\N{DEGREE SIGN}C", lambda r: r.max_temp_c),
)
#: These are charted, and compared with a baseline.
HEADLINE = [
    metric
    for metric in METRICS
    if metric.key.startswith(("decode", "prefill", "latency_ms", "mj_per", "peak_rss"))
]
BY_KEY = {metric.key: metric for metric in METRICS}


@dataclass(frozen=True)
class Estimate:
    mean: float
    #: Half the width of the 95% confidence interval. One trial has none.
    margin: float | None


@dataclass(frozen=True)
class CellSummary:
    model: str
    device: str
    workload: str
    settings: str
    launch: str | None
    covers: str | None
    #: The cell's trials, in the order in which they ran.
    records: list[Record]
    #: The trials of its configuration that did not finish.
    failures: list[Record]

    @property
    def results(self) -> list[BenchResult]:
        return [record.result for record in self.records if record.result]

    @property
    def label(self) -> str:
        return " \N{MIDDLE DOT} ".join(filter(None, (self.model, self.device, self.settings)))

    @property
    def name(self) -> str:
        """Tells the cell from the others on its device."""
        return f"{self.model} ({self.settings})" if self.settings else self.model

    @property
    def kind(self) -> str | None:
        """Names the cell's task. Only cells of one kind are ranked against each other."""
        return self.results[0].kind if self.results else None

    @property
    def disqualified(self) -> str | None:
        """Says why it is never chosen, whatever its figures."""
        for result in self.results:
            if result.disqualified or result.fallback:
                return result.disqualified or "it fell back to a stand-in"
        return None

    @property
    def size_mb(self) -> float | None:
        return scaled(self.records[0].size_bytes, 1e-6)

    @property
    def method(self) -> str:
        return json.dumps({"clients": 1} | self.records[0].method["workload"], sort_keys=True)

    def values(self, metric: Metric) -> list[float]:
        return [value for result in self.results if (value := metric.of(result)) is not None]

    def estimate(self, metric: Metric) -> Estimate | None:
        """Returns a metric's mean and margin. Each trial is a fresh process, and counts once."""
        if len(values := self.values(metric)) < 2:
            return Estimate(values[0], None) if values else None
        return Estimate(fmean(values), margin_of(values))

    @property
    def flags(self) -> list[str]:
        flags = [flag for result in self.results for flag in result.flags]
        if any(result.throttled for result in self.results):
            flags.append("the device reported throttling")
        flags += drift_flags([result.latency_ms for result in self.results], "trials")
        return list(dict.fromkeys(flags))

    @property
    def never_throttled(self) -> bool:
        return all(r.sustained and not r.sustained.time_to_throttle_s for r in self.results)

    def summary(self) -> dict[str, Any]:
        figures = {m.key: vars(found) for m in METRICS if (found := self.estimate(m))}
        names = {
            key: value for key, value in vars(self).items() if key not in ("records", "failures")
        }
        names |= {"choice": self.records[0].choice} if self.records[0].choice else {}
        names |= self.records[0].model_dump(
            include={"size_bytes", "kl", "top1_agreement", "relative_error"}
        )
        names |= {"task": self.kind, "disqualified": self.disqualified}
        names["runtime"] = self.results[-1].runtime if self.results else None
        return {**names, "trials": len(self.results), "figures": figures, "flags": self.flags}


def cells_of(records: Sequence[Record]) -> list[CellSummary]:
    """Pools the trials of each configuration.

    Trials that were launched differently, or whose energy covers other hardware, stay apart.
    """
    groups: dict[tuple[str, str, str, str], list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record.finished):
        groups[record.model, record.device, record.workload, record.settings].append(record)
    cells = []
    for key in sorted(groups, key=lambda key: (key[2], key[1], key[0], key[3])):
        measured = [(record, record.result) for record in groups[key] if record.result]
        covered = [result.energy.covers for _, result in measured if result.energy]
        pools: dict[tuple[str | None, str | None], list[Record]] = defaultdict(list)
        for record, result in measured:
            covers = result.energy.covers if result.energy else next(iter(covered), None)
            pools[result.launch, covers].append(record)
        failures = [record for record in groups[key] if not record.result]
        cells += [CellSummary(*key, *kind, pool, failures) for kind, pool in pools.items()]
        cells += [] if pools else [CellSummary(*key, None, None, failures, failures)]
    return cells


def pareto_front(
    points: Sequence[tuple[float, float]], margins: Sequence[tuple[float, float]] = ()
) -> list[int]:
    """Returns the indices of those that no other beats, by their first value. Less is better.

    A lead within the points' margins counts for nothing, so it keeps no point on the front.
    """
    noise = margins or [(0, 0)] * len(points)

    def leads(one: int, other: int) -> bool:
        gaps = (points[other][axis] - points[one][axis] for axis in (0, 1))
        return any(gap > math.hypot(noise[one][n], noise[other][n]) for n, gap in enumerate(gaps))

    order = sorted(range(len(points)), key=points.__getitem__)
    return [n for n in order if not any(leads(m, n) and not leads(n, m) for m in order)]
