"""Repeating a campaign's rounds until its intervals are as narrow as it asks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean

from edgekit_agents.campaigns.planning import Campaign, PlannedTrial
from edgekit_agents.campaigns.store import Record, Store
from edgekit_agents.measuring.figures.intervals import margin_of

_TEXT_SPEEDS = ("decode_tokens_per_s", "prefill_tokens_per_s")
_OTHER_SPEEDS = ("latency_ms",)
#: Two trials that happen to agree would end the rounds too soon.
_LEAST_TRIALS = 3


def wide_workloads(records: Iterable[Record], precision: float) -> set[tuple[str, str]]:
    """Returns each device and workload on which a speed's interval is still too wide."""
    series: dict[tuple[str, ...], list[float]] = defaultdict(list)
    failing = set()
    for record in records:
        cell = record.device, record.workload, record.model, record.settings
        if record.result is None:
            failing.add(cell)
            continue
        for key in _TEXT_SPEEDS if record.result.is_text else _OTHER_SPEEDS:
            if value := getattr(record.result, key):
                series[(*cell, key)].append(value)
    return {
        (cell[0], cell[1])
        for cell, values in series.items()
        if cell[:-1] not in failing
        and (len(values) < _LEAST_TRIALS or margin_of(values) > precision * fmean(values))
    }


def further_rounds(campaign: Campaign, device: str, store: Store) -> Iterator[list[PlannedTrial]]:
    """Yields the next round, once the last one is stored.

    All of a workload's models go on together, so that they still share the device's drift.
    """
    file = campaign.file
    if file.precision is None:
        return
    rounds: dict[int, list[PlannedTrial]] = defaultdict(list)
    for trial in campaign.stored_trials(device, store, max(file.max_repeats, file.repeats)):
        rounds[trial.repeat].append(trial)
    records: list[Record] = []
    for repeat, trials in rounds.items():
        if repeat >= file.repeats:
            wide = wide_workloads(records, file.precision)
            if not (trials := [t for t in trials if (device, t.cell.key.workload) in wide]):
                return
            yield trials
        records += filter(None, (store.get(trial.id) for trial in trials))
