"""The gate against earlier results. A pass is a proof: nothing is worse, nor twice as costly."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from edgekit.errors import InputError
from edgekit.tasks import has_known_work
from edgekit_agents.reports.cells import HEADLINE, CellSummary, Metric
from edgekit_agents.reports.ratios import CONFIDENCE, Growth, growths
from edgekit_agents.status import DEVICE_IS_LOST

TOLERANCE = 0.03

#: Distances from float that differ by less than this are equal but for rounding.
_ROUNDING = {"kl": 1e-6, "relative_error": 1e-4}
_MEMORY = "memory"


@dataclass(frozen=True)
class Bound:
    """What the trials prove of one figure. The ratios are of costs, so above 1 is worse."""

    row: str
    figure: str
    #: ``time``, ``energy`` or ``memory``.
    cost: str
    ratio: float
    at_most: float


@dataclass
class Comparison:
    regressions: list[str] = field(default_factory=list)
    #: Where the trials cannot rule out a large slowdown. This fails the gate too.
    unproven: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)
    bounds: list[Bound] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not (self.regressions or self.unproven)

    @property
    def verdict(self) -> str:
        """Says what failed, or for a pass what was proved of each kind of cost."""
        if self.passed:
            highest = {b.cost: b.at_most for b in sorted(self.bounds, key=lambda b: b.at_most)}
            proved = (
                f"{times(highest[cost], up=True)} the {cost}" for cost in sorted(highest)[::-1]
            )
            return (
                f"Nothing is worse beyond the noise. With {CONFIDENCE:.0%} confidence each, no "
                f"compared figure takes more than {', or '.join(proved)} of the baseline."
            )
        parts = {"Worse than the baseline": self.regressions, "Not proved": self.unproven}
        return " ".join(f"{title}: {'; '.join(texts)}." for title, texts in parts.items() if texts)


@dataclass(frozen=True)
class _Figure:
    """One metric of one row, with its trials in the baseline and now."""

    row: str
    metric: Metric
    before: list[float]
    after: list[float]

    @property
    def cost(self) -> str:
        return (
            "energy" if self.metric.is_energy else _MEMORY if self.metric.unit == "MB" else "time"
        )

    @property
    def costs(self) -> tuple[list[float], list[float]]:
        """The trials before and after, with a rate turned into the time of one token."""
        power = -1 if self.metric.higher_is_better else 1
        return [value**power for value in self.before], [value**power for value in self.after]

    def __str__(self) -> str:
        return f"{self.row}: {self.metric.title.lower()}"


def times(ratio: float, up: bool = False) -> str:
    """Spells a ratio. A bound is rounded ``up``, so that it stays true."""
    return f"{math.ceil(100 * ratio) / 100 if up else ratio:.2f}\N{MULTIPLICATION SIGN}"


def _ruled_out(tolerance: float) -> float:
    """Returns the ratio that a pass rules out. Only a very wide tolerance moves it."""
    return max(2, 1 + 2 * tolerance)


def ruling_on(growth: Growth, tolerance: float) -> Literal["worse", "unproven", "within"]:
    if growth.is_certain and growth.ratio > 1 + tolerance:
        return "worse"
    return "within" if growth.at_most < _ruled_out(tolerance) else "unproven"


def compare(
    cells: Sequence[CellSummary], baseline: Sequence[CellSummary], tolerance: float
) -> Comparison:
    found, figures = Comparison(), list[_Figure]()
    rows = [(old, _twin(old, cells)) for old in baseline if old.results]
    if not any(new for _, new in rows):
        known = "; ".join(_name(old) for old, _ in rows[:3]) or "no finished trial"
        raise InputError(
            "Nothing can be compared with the baseline: no row has the same names, workload, "
            f"launch mode and inputs. The baseline has {known}."
        )
    for old, new in rows:
        if new is None:
            why = "is absent, or has another task, workload, launch mode or input"
            found.unproven.append(f"{_name(old)} {why}. If that is meant, renew the baseline")
        elif not new.results:
            found.regressions.append(f"{_name(old)} no longer runs ({new.failures[-1].status})")
        else:
            faults = (*_new_faults(old, new), *_lost_quality(old, new, tolerance))
            found.regressions += (f"{_name(old)}: {fault}" for fault in faults)
            if old.records[0].kl is not None and new.records[0].kl is None:
                found.not_compared.append(f"{_name(old)}: its KL is no longer known")
            figures += _comparable(old, new, found)
    twins = [new for _, new in rows]
    others = (cell for cell in cells if not any(cell is twin for twin in twins))
    found.not_compared += (f"{_name(cell)} has no figures in the baseline" for cell in others)
    # Memory is far steadier than time and energy, so neither tells of the other's noise.
    for is_memory in (False, True):
        _judge([f for f in figures if (f.cost == _MEMORY) == is_memory], tolerance, found)
    return found


def _name(cell: CellSummary) -> str:
    return f"{cell.label}, {cell.workload}"


def _twin(old: CellSummary, cells: Sequence[CellSummary]) -> CellSummary | None:
    key = old.label, old.workload, old.method
    same = [cell for cell in cells if (cell.label, cell.workload, cell.method) == key]
    same = [c for c in same if not c.results or (c.launch == old.launch and _same_work(old, c))]
    return max(same, key=lambda cell: cell.covers == old.covers, default=None)


def _same_work(old: CellSummary, new: CellSummary) -> bool:
    """A loose graph may be of any task, and its inputs are part of its workload."""
    before, after = old.results[0], new.results[0]
    if before.kind != after.kind and has_known_work(before.task) and has_known_work(after.task):
        return False
    are_loose = all(r.target.startswith(".") and r.input_shapes for r in (before, after))
    sizes = [sorted(map(math.prod, r.input_shapes.values())) for r in (before, after)]
    return not are_loose or sizes[0] == sizes[1]


def _new_faults(old: CellSummary, new: CellSummary) -> Iterator[str]:
    if new.disqualified and new.disqualified != old.disqualified:
        yield new.disqualified
    before, after = (
        [record.status for record in cell.failures if record.status not in DEVICE_IS_LOST]
        for cell in (old, new)
    )
    if after and not before:
        yield f"{len(after)} of its trials failed ({after[-1]})"


def _lost_quality(old: CellSummary, new: CellSummary, tolerance: float) -> Iterator[str]:
    """Quality is computed on fixed inputs and has no noise, so the tolerance alone decides."""
    before, after = old.records[0], new.records[0]
    for key, title in (("kl", "KL"), ("relative_error", "relative error")):
        then, now = getattr(before, key), getattr(after, key)
        if then is not None and now is not None:
            if now > then * (1 + tolerance) + _ROUNDING[key]:
                yield f"its {title} rose from {then:.3g} to {now:.3g}"
            break
    then, now = before.top1_agreement, after.top1_agreement
    if then is not None and now is not None and now * (1 + tolerance) < then:
        yield f"its agreement fell from {then:.1%} to {now:.1%}"
    key = "order_free_accuracy"
    if before.choice and after.choice and before.choice[key] and after.choice[key] is not None:
        then, now = before.choice[key], after.choice[key]
        # Questions are a sample, so a fall within the interval may be luck.
        if now < min(then / (1 + tolerance), before.choice[f"{key}_interval"][0]):
            yield f"its accuracy fell from {then:.1%} to {now:.1%}"


def _comparable(old: CellSummary, new: CellSummary, found: Comparison) -> Iterator[_Figure]:
    """Yields the baseline's figures that both sides have twice, and notes the others.

    A sensor may be missing on one night, but a time that is missing could hide any slowdown.
    """
    for metric in HEADLINE:
        before, after = ([v for v in cell.values(metric) if v > 0] for cell in (old, new))
        if not before:
            continue
        figure = _Figure(_name(old), metric, before, after)
        if metric.is_energy and old.covers != new.covers:
            found.not_compared.append(f"{figure} covers other hardware, or none")
        elif min(len(before), len(after)) >= 2:
            yield figure
        elif figure.cost == "time":
            found.unproven.append(f"{figure} has fewer than two trials, so its noise is unknown")
        else:
            found.not_compared.append(f"{figure} has fewer than two trials")


def _judge(figures: Sequence[_Figure], tolerance: float, found: Comparison) -> None:
    for figure, growth in zip(figures, growths([f.costs for f in figures]), strict=True):
        metric, cost, ratio = figure.metric, figure.cost, growth.ratio
        found.bounds.append(Bound(figure.row, metric.key, cost, ratio, growth.at_most))
        match ruling_on(growth, tolerance):
            case "worse":
                change = (1 / ratio if metric.higher_is_better else ratio) - 1
                text = f"{figure} changed by {change:+.1%}, which is {times(ratio)} the {cost}"
                found.regressions.append(text)
            case "unproven":
                found.unproven.append(
                    f"{figure} takes {times(ratio)} the {cost}, and its trials cannot rule out "
                    f"{_ruled_out(tolerance):g}\N{MULTIPLICATION SIGN}. More `repeats` would tell"
                )
