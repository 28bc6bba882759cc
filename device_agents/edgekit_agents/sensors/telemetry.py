"""A whole log, as power and temperature over time."""

import re
from dataclasses import dataclass, field
from itertools import compress, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.files.text import read_text
from edgekit_agents.sensors.gaps import Gap, gap_steps, gaps_in, sample_durations_s
from edgekit_agents.sensors.gauge import Hints, Unreadable, read_gauge
from edgekit_agents.sensors.kinds import KINDS, Kind, kind_of
from edgekit_agents.sensors.parsers import meters
from edgekit_agents.sensors.reading import NUMBER, Reading


@dataclass
class Telemetry:
    kind: str
    readings: list[Reading] = field(default_factory=list)
    watts: Array = field(default_factory=lambda: np.empty(0))
    #: The time of each of ``watts``, if the log tells it.
    times_s: Array | None = None
    #: How long each of them lasted, if the log says so.
    spans_s: Array | None = None
    covers: str | None = None
    no_power: str = "it has no reading of the total power"
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def mean_power_w(self) -> float | None:
        return float(self.watts.mean()) if self.watts.size else None

    @property
    def durations_s(self) -> Array | None:
        if self.spans_s is not None or self.times_s is None:
            return self.spans_s
        return sample_durations_s(self.times_s)

    @property
    def gaps(self) -> list[Gap]:
        return [] if self.times_s is None else gaps_in(self.times_s)

    @property
    def energy_j(self) -> float | None:
        durations = self.durations_s
        return float(self.watts @ durations) if self.watts.size and durations is not None else None

    @property
    def max_temp_c(self) -> float | None:
        return max((c for r in self.readings for c in r.temps_c.values()), default=None)

    @property
    def throttled(self) -> bool | None:
        """Whether the device was throttled at any time in the log."""
        states = [r.throttled for r in self.readings if r.throttled is not None]
        return any(states) if states else None


def read_log(path: Path, hints: Hints) -> Telemetry:
    if meters.find_header(path):
        return from_capture(meters.read_capture(path, hints.decimal), hints)
    text = read_text(path, nul_separates=True)
    if kind := kind_of(text):
        try:
            if (log := parse_log(text, kind, hints)).readings:
                return log
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    known = ", ".join([*KINDS, "monsoon", "ppk2"])
    raise InputError(f"{path} holds no samples of a known kind. The kinds are {known}.")


def from_capture(capture: meters.Capture, hints: Hints) -> Telemetry:
    log = Telemetry(capture.kind, times_s=capture.times_s, covers="what the meter supplies")
    log.no_power = "the capture has no voltage. Give `voltage=`"
    watts = capture.watts
    if watts is None and capture.amps is not None and hints.voltage:
        watts = capture.amps * hints.voltage
    if watts is not None:
        log.watts = watts * hints.power_multiplier
    steps = np.diff(capture.times_s)
    period_s = float(np.median(steps)) if steps.size else 0
    missing = np.rint(steps[steps > 1.5 * period_s] / (period_s or 1) - 1).sum()
    log.details = {
        "rows": len(capture.times_s),
        "period_s": period_s or None,
        "missing_rows": int(missing) if period_s else None,
        "mean_current_a": None if capture.amps is None else float(capture.amps.mean()),
    }
    return log


def parse_log(text: str, kind: Kind, hints: Hints, *, loaded: bool = False) -> Telemetry:
    """Parses a log of a known kind. A line ``@ SECONDS`` gives its time to what follows it."""
    unstamped, *stamped = re.split(rf"(?m)^@ ({NUMBER})[ \t]*$", text)
    log = Telemetry(kind.name, [] if stamped else kind.parse(unstamped))
    for stamp, sample in zip(stamped[::2], stamped[1::2], strict=True):
        for reading in kind.parse(sample):
            reading.time_s = float(stamp)
            log.readings.append(reading)
    if any(reading.battery for reading in log.readings):
        try:
            log.details = read_gauge(log.readings, hints, loaded=loaded)
        except Unreadable as reason:
            log.no_power = str(reason)
    if counted := [reading for reading in log.readings if reading.counters]:
        log.no_power = "its counters were not read twice, at known times"
        _differentiate(counted)
    powered = [reading for reading in log.readings if reading.power_w is not None]
    if len({reading.covers for reading in powered}) > 1:
        log.no_power = "its samples cover different hardware"
    elif powered:
        log.covers = powered[0].covers
        log.watts = np.array([r.power_w for r in powered]) * hints.power_multiplier
        if all(r.elapsed_s for r in powered):
            log.spans_s = np.array([r.elapsed_s for r in powered])
        if all(r.time_s is not None for r in powered):
            log.times_s = np.array([(r.time_s or 0) - (r.elapsed_s or 0) / 2 for r in powered])
    return log


def _differentiate(readings: list[Reading]) -> None:
    """Turns energy counters into power.

    Across a gap, a counter may have wrapped any number of times.
    """
    most = max(len(reading.counters) for reading in readings)
    whole = [reading for reading in readings if len(reading.counters) == most]
    gaps = gap_steps(np.array([reading.time_s or 0 for reading in whole]))
    for before, after in compress(pairwise(whole), ~gaps):
        rails, spans = {}, []
        for name in after.counters.keys() & before.counters.keys():
            first, second = before.counters[name], after.counters[name]
            own_clock = first.time_s is not None
            start = first.time_s if own_clock else before.time_s
            end = second.time_s if own_clock else after.time_s
            spent_j = second.energy_j - first.energy_j
            spent_j += (second.wraps_at_j or 0) if spent_j < 0 else 0
            if start is not None and end is not None and end > start and spent_j >= 0:
                rails[name] = spent_j / (end - start)
                spans.append(end - start)
        if len(rails) == most:
            after.rails_w, after.power_w = rails, sum(rails.values())
            after.elapsed_s = sum(spans) / most
