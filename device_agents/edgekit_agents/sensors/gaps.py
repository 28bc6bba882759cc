"""Stretches in which a log has no samples. Nothing is known of the power there."""

from dataclasses import dataclass

import numpy as np

from edgekit.common.arrays import Array

#: A step is a gap if it is this many times the usual one, and as many times a step beside it.
_TIMES_USUAL = 5
#: From this length on, the steps beside it do not matter: they may be gaps too.
_LONG_S = 60


@dataclass(frozen=True)
class Gap:
    #: When it began, counted from the first sample.
    start_s: float
    seconds: float

    def __str__(self) -> str:
        return f"a gap of {self.seconds:,.6g} s, {self.start_s:,.6g} s after the first sample"


def gap_steps(times_s: Array) -> Array:
    """Says, for each step from one sample to the next, whether it is a gap."""
    steps = np.diff(times_s)
    ticks = steps[steps > 0]  # On a coarse clock, several samples share each stamp.
    gaps = np.zeros(len(steps), bool)
    if len(ticks) > 1:
        usual = np.quantile(ticks, 0.5, method="lower")
        suspects = np.flatnonzero(ticks > _TIMES_USUAL * usual)
        beside = np.minimum(*(ticks.take(suspects + side, mode="clip") for side in (-1, 1)))
        is_gap = ticks[suspects] > np.minimum(_TIMES_USUAL * beside, _LONG_S)
        gaps[np.flatnonzero(steps > 0)[suspects[is_gap]]] = True
    return gaps


def gaps_in(times_s: Array) -> list[Gap]:
    starts, steps = times_s - times_s[:1], np.diff(times_s)
    return [Gap(float(starts[n]), float(steps[n])) for n in np.flatnonzero(gap_steps(times_s))]


def sample_durations_s(times_s: Array) -> Array | None:
    """Returns how long each sample stands for, without the gaps.

    ``None`` if the times do not tell.
    """
    steps, gaps = np.diff(times_s), gap_steps(times_s)
    if not steps.any() or (steps < 0).any():
        return None
    if steps.all():
        # The last sample of a run stands for as long as the one before it.
        known = np.flatnonzero(~gaps)
        latest = np.searchsorted(known, np.arange(len(times_s)), side="right") - 1
        durations: Array = steps[known.take(latest, mode="clip")]
        return durations
    return np.full(len(times_s), _period_on_coarse_clock_s(steps, gaps))


def _period_on_coarse_clock_s(steps: Array, gaps: Array) -> float:
    """A run begins and ends inside a tick, so only the ticks between those are full."""
    moves = np.flatnonzero(steps)
    counts = np.diff(moves)  # Of the samples that share each stamp but the first and the last.
    full = ~(gaps[moves[:-1]] | gaps[moves[1:]])
    if full.any():
        return float(steps[moves[1:]][full].sum() / counts[full].sum())
    most = np.diff([-1, *moves, len(steps)]).max()
    return float(steps[moves].min() / most)
