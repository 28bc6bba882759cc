"""What has become worse than in earlier results, beyond the noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from edgekit.common.plugins import need
from edgekit.errors import InputError, without_warnings
from edgekit_agents.reports.cells import HEADLINE, CellSummary

#: The chance of any false alarm in one comparison of two campaigns.
_FALSE_ALARM = 0.05


@dataclass(frozen=True)
class Comparison:
    regressions: list[str]
    not_compared: list[str]


def _twin(old: CellSummary, cells: Sequence[CellSummary]) -> CellSummary | None:
    key = old.label, old.workload, old.method
    same = [cell for cell in cells if (cell.label, cell.workload, cell.method) == key]
    same = [cell for cell in same if cell.launch in (old.launch, None)]
    return max(same, key=lambda cell: cell.covers == old.covers, default=None)


def compare(
    cells: Sequence[CellSummary], baseline: Sequence[CellSummary], tolerance: float
) -> Comparison:
    """Finds regressions by one-sided Welch tests, with Holm's correction for their number."""
    regressions, skipped, tests = [], [], []
    for old in (cell for cell in baseline if cell.results):
        name = f"{old.label}, {old.workload}"
        if (new := _twin(old, cells)) is None:
            skipped.append(f"{name} is absent, or has another workload or launch mode")
        elif not new.results:
            regressions.append(f"{name} no longer runs ({new.records[-1].status})")
        for metric in HEADLINE if new and new.results else ():
            assert new is not None
            before, after = old.values(metric), new.values(metric)
            what = f"{name}: {metric.title.lower()}"
            if before and metric.is_energy and old.covers != new.covers:
                skipped.append(f"{what} covers other hardware, or none")
            elif before and min(len(before), len(after)) < 2:
                skipped.append(f"{what} has fewer than two trials")
            elif before:
                change = fmean(after) / fmean(before) - 1
                worse = -change if metric.higher_is_better else change
                chance = _chance(before, after, metric.higher_is_better)
                tests.append((chance, worse > tolerance, f"{what} changed by {change:+.1%}"))
    if not tests and not regressions:
        raise InputError(f"Nothing can be compared with the baseline. {'; '.join(skipped[:3])}")
    for rank, (chance, large, text) in enumerate(sorted(tests)):
        if not chance < _FALSE_ALARM / (len(tests) - rank):
            break
        if large:
            regressions.append(text)
    return Comparison(regressions, skipped)


def _chance(before: list[float], after: list[float], higher_is_better: bool) -> float:
    """Returns the chance that noise alone gives so large a change for the worse."""
    if len({*before, *after}) == 1:
        return 1
    side = "less" if higher_is_better else "greater"
    with without_warnings():  # About values that are nearly equal.
        stats = need("scipy.stats", "plots")
        test = stats.ttest_ind(after, before, equal_var=False, alternative=side)
    return float(test.pvalue)
