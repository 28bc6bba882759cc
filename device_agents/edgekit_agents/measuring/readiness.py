"""Before a trial: the sensor for energy, and waiting for a cool device with enough battery."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from edgekit_agents.devices import DeviceSpec
from edgekit_agents.measuring.measurement import Conditions
from edgekit_agents.measuring.outcomes import METER
from edgekit_agents.sensors.gauge import CHARGING
from edgekit_agents.sensors.parsers.android import APP
from edgekit_agents.sensors.telemetry import Telemetry
from edgekit_agents.status import DeviceError

_ABOVE_FIRST_C = 3
_LOOKS = 60

Logs = Mapping[str, Telemetry]


def power_source(
    logs: Logs, spec: DeviceSpec, *, wanted: bool, in_app: bool = False
) -> tuple[str | None, str]:
    """Returns the sensor to use, or the reason why there is none.

    Where a shell can read no current, the Android app's own gauge serves, or the charge counter.
    """
    if spec.meter and spec.power_source in (None, METER):
        return METER, ""
    batteries = {n: r.battery for n, log in logs.items() for r in log.readings if r.battery}
    charging = not all(battery.drains for battery in batteries.values())
    if spec.power_source == APP and not charging:  # The sensor gives nothing until the app runs.
        return APP, ""
    named = [name for name in logs if spec.power_source in (None, name)]
    for name in named:
        if name in batteries:
            usable = not charging and bool(batteries[name].raw_current)
        else:
            usable = bool(logs[name].watts.size or any(r.counters for r in logs[name].readings))
        if usable:
            return name, ""
    if batteries and not charging:
        if in_app and spec.power_source is None:
            return APP, ""
        for name in (n for n in named if n in batteries and batteries[n].charge_ah):
            return name, ""
    if charging and wanted and (spec.power_source == APP or batteries.keys() & set(named)):
        raise DeviceError("charging", f"Energy cannot be measured on {spec.url}: {CHARGING}.")
    return None, f"the device has no {spec.power_source or 'power'} sensor that can be read"


@dataclass(frozen=True)
class Ready:
    logs: Logs
    temp_c: float | None
    battery_pct: float | None
    flags: list[str]


class Cooler:
    def __init__(self) -> None:
        self._first_c: float | None = None

    def wait(self, read: Callable[[], Logs], conditions: Conditions) -> Ready:
        """Waits until the device is cool and charged.

        A device that stays hot is measured anyway, and flagged. One that stays low is not.
        """
        deadline = time.monotonic() + conditions.cooldown_s
        while True:
            logs = read()
            temps = [log.max_temp_c for log in logs.values() if log.max_temp_c is not None]
            batteries = [r.battery for log in logs.values() for r in log.readings if r.battery]
            temp_c = max(temps, default=None)
            level = min((b.level_pct for b in batteries if b.level_pct is not None), default=None)
            self._first_c = self._first_c or temp_c
            limit_c = conditions.start_temp_c or (self._first_c or 0) + _ABOVE_FIRST_C
            hot = temp_c is not None and temp_c > limit_c
            low = level is not None and level < conditions.min_battery_pct
            if not (hot or low) or time.monotonic() >= deadline:
                break
            time.sleep(conditions.cooldown_s / _LOOKS)
        if low:
            raise DeviceError(
                "low-battery",
                f"The battery stayed at {level:.0f}%, below min_battery_pct. Charge it.",
            )
        flags = [f"not cooled: it began at {temp_c:.1f} C, above {limit_c:.1f} C"] if hot else []
        return Ready(logs, temp_c, level, flags)
