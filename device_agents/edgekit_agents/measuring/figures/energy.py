"""Joules for each marked phase, from a sensor that may be slow, late and on another clock."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from edgekit.runner.protocol import Phase
from edgekit_agents.sensors.gaps import gap_steps
from edgekit_agents.sensors.kinds import KINDS
from edgekit_agents.sensors.telemetry import Telemetry

# A gauge shows what was, so this many of its updates after a change are not believed.
_SETTLING_UPDATES = 3
_MOST_LEFT_OUT = 0.5
_LONGEST_GAP = 0.25  # Of a phase.


class PhaseEnergy(BaseModel):
    """The energy of one phase. Joules are for one repeat of the phase's work."""

    seconds: float
    repeats: int
    updates: int
    mean_power_w: float
    gross_j: float
    above_idle_j: float
    gross_j_per_token: float | None
    above_idle_j_per_token: float | None


class Energy(BaseModel):
    source: str
    #: Figures with different values here measure different things.
    covers: str
    update_period_s: float
    clock_uncertainty_s: float
    phases: dict[str, PhaseEnergy]
    details: dict[str, Any] = {}


class NoEnergy(Exception):
    """Energy could not be measured. The message is the reason."""

    def __init__(self, reason: str, needed_s: float | None = None) -> None:
        super().__init__(reason)
        #: Phases of this length would do.
        self.needed_s = needed_s


def measure_energy(
    log: Telemetry,
    phases: Sequence[Phase],
    *,
    shift_s: float,
    uncertainty_s: float,
    least_updates: int,
) -> Energy:
    """Works out each phase's energy from a log.

    ``shift_s`` takes a phase's times to the log's clock.
    """
    if not log.watts.size or log.times_s is None or log.covers is None:
        raise NoEnergy(f"{log.kind}: {log.no_power}")
    times, watts = log.times_s, log.watts
    updated, half_spans_s = times, 0 if log.spans_s is None else log.spans_s / 2
    if log.kind in KINDS and KINDS[log.kind].holds and log.spans_s is None:
        updated = times[1:][np.diff(watts) != 0]
    period_s = float(np.median(np.diff(updated))) if len(updated) > 1 else np.inf

    def measured(phase: Phase) -> tuple[float, int]:
        start, end = phase.start_s + shift_s, phase.end_s + shift_s
        seconds, updates = end - start, int(((updated >= start) & (updated <= end)).sum())
        first, last = start + uncertainty_s + _SETTLING_UPDATES * period_s, end - uncertainty_s
        inside = (times >= first) & (times + half_spans_s <= last)
        if updates < least_updates or last - first < seconds * (1 - _MOST_LEFT_OUT):
            slowest_s = max(period_s, seconds / max(updates, 1))
            needed_s = max(1.25 * least_updates * slowest_s, 2.5 * (seconds - last + first))
            raise NoEnergy(
                f"{log.kind} was updated {updates} times in the {seconds:.1f} s of {phase.name}, "
                f"and {least_updates} are needed after it settles",
                needed_s if np.isfinite(needed_s) else None,
            )
        ends = np.diff([first, *times[inside][[0, -1]], last])[::2] if inside.any() else [seconds]
        if max(*ends, np.diff(times[inside]).max(initial=0)) > _LONGEST_GAP * seconds:
            raise NoEnergy(f"{log.kind} has a long gap during {phase.name}")
        if log.spans_s is not None:
            return float(np.average(watts[inside], weights=log.spans_s[inside])), updates
        sampled = np.where(gap_steps(times[inside]), 0, np.diff(times[inside])) / 2
        weights = np.append(ends[0], sampled) + np.append(sampled, ends[-1])
        return float(np.average(watts[inside], weights=weights)), updates

    powers = {phase.name: measured(phase) for phase in phases}
    if "idle" not in powers:
        raise NoEnergy("the runner marked no idle phase")
    results = {}
    for phase in phases:
        (power_w, updates), seconds = powers[phase.name], phase.end_s - phase.start_s
        gross_j, above_j = power_w * seconds, (power_w - powers["idle"][0]) * seconds
        results[phase.name] = PhaseEnergy(
            seconds=seconds,
            repeats=phase.repeats,
            updates=updates,
            mean_power_w=power_w,
            gross_j=gross_j / phase.repeats,
            above_idle_j=above_j / phase.repeats,
            gross_j_per_token=gross_j / phase.tokens if phase.tokens else None,
            above_idle_j_per_token=above_j / phase.tokens if phase.tokens else None,
        )
    return Energy(
        source=log.kind,
        covers=log.covers,
        update_period_s=period_s,
        clock_uncertainty_s=uncertainty_s,
        phases=results,
        details=log.details,
    )
