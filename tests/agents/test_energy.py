"""Phase energy against a known curve, and trends in speed."""

import numpy as np
import pytest

from edgekit.runner.protocol import Phase
from edgekit_agents.measuring.figures.energy import NoEnergy, measure_energy
from edgekit_agents.measuring.figures.trends import drift, throttling
from edgekit_agents.sensors.gauge import Hints
from edgekit_agents.sensors.kinds import KINDS
from edgekit_agents.sensors.telemetry import parse_log

LEVELS = {"idle": 0.6, "prefill": 7.0, "decode": 4.0, "load": 2.5}
PHASES = [
    Phase(name=name, start_s=30 * n, end_s=30 * n + 30, repeats=6, tokens=600 * (name == "decode"))
    for n, name in enumerate(LEVELS)
]
FINE = np.arange(-10, 125, 0.001)
#: Steps, with a ripple and a slow rise on them.
CURVE = np.array(list(LEVELS.values()))[(FINE // 30).astype(int).clip(0, 3)]
CURVE = CURVE * (1 + 0.1 * np.sin(FINE * 2.3) + 0.0005 * FINE)


def gauge(seed, period_s=1.0, clock_s=5.0):
    """Reads, at an uneven 10 Hz, a gauge that shows the mean of the second before last."""
    random = np.random.default_rng(seed)
    updates = np.cumsum(random.uniform(0.9, 1.1, 140) * period_s) - 7
    updates = updates[updates < 125]
    shown = [CURVE[np.abs(FINE - (t - 1.5)) < 0.5].mean() * random.normal(1, 0.01) for t in updates]
    lines = [
        f"@ {t + clock_s:.3f}\nSTATUS=Discharging\nVOLTAGE_NOW=4000000\n"
        f"CURRENT_NOW={-shown[np.searchsorted(updates, t) - 1] / 4e-6:.0f}\n"
        for t in np.cumsum(random.uniform(0.05, 0.15, 1250)) - 1
    ]
    return parse_log("".join(lines), KINDS["power_supply"], Hints())


def measured(log, shift_s=5.0):
    return measure_energy(log, PHASES, shift_s=shift_s, uncertainty_s=0.05, least_updates=20)


def truth_j(phase):
    return CURVE[(phase.start_s <= FINE) & (phase.end_s > FINE)].sum() * 0.001


@pytest.mark.parametrize("seed", range(10))
def test_a_lagging_gauge_on_another_clock_is_within_two_percent(seed):
    energy = measured(gauge(seed))
    for phase in PHASES:
        assert 6 * energy.phases[phase.name].gross_j == pytest.approx(truth_j(phase), rel=0.02)
    above = (truth_j(PHASES[2]) - truth_j(PHASES[0])) / 600
    assert energy.phases["decode"].above_idle_j_per_token == pytest.approx(above, rel=0.02)
    assert energy.update_period_s == pytest.approx(1, abs=0.1)


def test_without_aligning_the_clocks_it_is_not():
    prefill = measured(gauge(0), shift_s=0).phases["prefill"]
    assert 6 * prefill.gross_j != pytest.approx(truth_j(PHASES[1]), rel=0.05)


def test_a_slow_gauge_asks_for_longer_phases():
    with pytest.raises(NoEnergy, match="20 are needed") as raised:
        measured(gauge(0, period_s=4))
    assert 80 <= raised.value.needed_s < 130


def test_a_gap_in_the_log_gives_no_figure():
    log = gauge(0)
    kept = np.abs(log.times_s - 50) > 4.2
    log.times_s, log.watts = log.times_s[kept], log.watts[kept]
    with pytest.raises(NoEnergy, match="long gap during prefill"):
        measured(log)


def test_throttling_is_a_lasting_fall_and_not_a_hiccup():
    rates = np.random.default_rng(0).normal(100, 2, 200)
    rates[20:23] = 50
    assert throttling(range(200), rates.tolist()).time_to_throttle_s is None
    rates[120:] *= 0.7
    found = throttling(range(200), rates.tolist())
    assert (found.time_to_throttle_s, found.rate_after) == pytest.approx((120, 70), abs=1.5)


def test_drift_is_steady_and_large():
    assert drift([100, 104, 109, 113, 120]) == pytest.approx(0.2)
    assert drift([100, 120, 95, 118, 108]) is None
    assert drift([100, 100.5, 101, 101.5, 102]) is None
