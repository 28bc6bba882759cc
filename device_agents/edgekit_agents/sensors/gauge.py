"""From a battery's raw current to watts. Vendors agree on neither the unit nor the sign."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import Literal

import numpy as np
from pydantic import Field

from edgekit.files.schema import Strict
from edgekit_agents.sensors.gaps import gap_steps
from edgekit_agents.sensors.numbers import Decimal
from edgekit_agents.sensors.reading import Reading

_AMPS = {"uA": 1e-6, "mA": 1e-3}
_MOST_MILLIAMPS = 20_000
_LEAST_LOADED_MILLIAMPS = 30
_LEAST_COUNTED_AH = 0.002  # Counters move in steps of up to a milliampere-hour.
_MOST_DISAGREEMENT = 3

_COVERS = "the whole device, at its battery"

CHARGING = (
    "the phone is on external power, which hides its draw from the battery gauge. Unplug it and "
    "use adb over Wi-Fi (`adb pair`, or `adb tcpip 5555`), or a USB hub that can cut the power"
)


class Hints(Strict):
    """Holds what a log cannot say about itself."""

    current_unit: Literal["uA", "mA"] | None = None
    #: The supply voltage, for a meter that does not record it.
    voltage: float | None = Field(default=None, gt=0, le=100)
    #: The decimal mark, for a capture whose numbers could be read in two ways.
    decimal: Decimal | None = None
    #: A factor on the power, which is 2 for a phone with two cells that reports one.
    power_multiplier: float = Field(default=1, gt=0, le=10)


class Unreadable(Exception):
    """A battery's log gives no power. The message is the reason."""


def read_gauge(readings: Sequence[Reading], hints: Hints, *, loaded: bool) -> dict[str, object]:
    """Sets each reading's power, and returns what was decided about the gauge.

    ``loaded`` says that the phone was at work, so that its current was not small.
    """
    batteries = [reading.battery for reading in readings if reading.battery]
    if not all(battery.drains for battery in batteries):
        raise Unreadable(CHARGING)
    raws = [b.raw_current for b in batteries if b.raw_current is not None and b.voltage_v]
    if not any(raws):
        return _read_charge_counter(readings)
    typical, counted = median(map(abs, raws)), _counted_amps(readings)
    mean = sum(map(abs, raws)) / len(raws)
    ratios = {unit: mean * amps / counted for unit, amps in _AMPS.items() if counted}
    agreeing = [
        unit for unit, r in ratios.items() if 1 / _MOST_DISAGREEMENT < r < _MOST_DISAGREEMENT
    ]
    unit, how = hints.current_unit or batteries[0].current_unit, "given"
    if unit is None and counted:
        if not agreeing:
            raise Unreadable("the current fits the charge counter in no unit. Give `current_unit=`")
        unit, how = agreeing[0], "the charge counter"
    elif unit is None and typical > _MOST_MILLIAMPS:
        unit, how = "uA", "its size"
    elif unit is None and loaded and typical >= _LEAST_LOADED_MILLIAMPS:
        unit, how = "mA", "its size under load"
    elif unit is None:
        raise Unreadable(f"a current of {typical:g} could be mA or uA. Give `current_unit=`")
    for reading in readings:
        if (battery := reading.battery) and battery.raw_current is not None and battery.voltage_v:
            reading.power_w = abs(battery.raw_current) * _AMPS[unit] * battery.voltage_v
            reading.covers = _COVERS
    sign = "negative" if median(raws) < 0 else "positive"
    return {
        "power_from": "the current",
        "current_unit": unit,
        "unit_from": how,
        "discharge_sign": sign,
    }


def _read_charge_counter(readings: Sequence[Reading]) -> dict[str, object]:
    """Gives each reading at which the counter moved the mean power since it last moved.

    The first reading lies somewhere inside a step, so that step does not count.
    """
    counted = [
        (reading, reading.time_s, battery.charge_ah, battery.voltage_v)
        for reading in readings
        if (battery := reading.battery) and battery.charge_ah and battery.voltage_v
        if reading.time_s is not None
    ]
    moves = [after for before, after in pairwise(counted) if after[2] != before[2]]
    if len(moves) < 2:
        raise Unreadable("the battery reports no current, and no charge counter that moves")
    for (_, start_s, before_ah, _), (reading, end_s, after_ah, volts) in pairwise(moves):
        if end_s > start_s:
            reading.elapsed_s, reading.covers = end_s - start_s, _COVERS
            reading.power_w = 3600 * (before_ah - after_ah) * volts / reading.elapsed_s
    return {"power_from": "the charge counter"}


def _counted_amps(readings: Sequence[Reading]) -> float | None:
    charges = ((r.time_s, r.battery.charge_ah) for r in readings if r.battery)
    points = [(time_s, charge) for time_s, charge in charges if time_s is not None and charge]
    if len(points) < 2:
        return None
    times_s, charges_ah = np.array(points).T
    sampled = ~gap_steps(times_s)  # In a gap, the phone may have slept or been charged.
    seconds, spent_ah = np.diff(times_s)[sampled].sum(), -np.diff(charges_ah)[sampled].sum()
    return 3600 * spent_ah / seconds if seconds > 0 and spent_ah >= _LEAST_COUNTED_AH else None
