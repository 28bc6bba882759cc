"""Android's thermal service, a Pixel's power rails, and what edgekit's app reads."""

import re

from edgekit.runner.protocol import Readings, parse_events
from edgekit_agents.sensors.parsers.batteries import battery_of_app
from edgekit_agents.sensors.reading import Counter, Reading, number, real_temps, rounds, scaled

APP = "android_app"

_SKIN = 3
_NOT_TEMPERATURES = (6, 7, 8)  # Volts, amperes and a percentage.
_SENSOR = re.compile(r"Temperature\{mValue=(\S+), mType=(-?\d{1,4}), mName=(.*?), mStatus=(\d)")


def parse_thermal_service(text: str) -> list[Reading]:
    readings = []
    for status, dump in re.findall(r"(?s)Thermal Status: *(\d)(.*?)(?=Thermal Status:|$)", text):
        # The cached block before it can be tens of degrees off.
        live = _SENSOR.findall(dump.partition("Current temperatures from HAL")[2])
        sensors = [row for row in live if int(row[1]) not in _NOT_TEMPERATURES]
        temps = real_temps((name, number(value)) for value, _, name, _ in sensors)
        skins = [row for row in sensors if int(row[1]) == _SKIN and row[2] in temps]
        worst = max([int(status), *(int(row[3]) for row in skins)])
        details = {
            "global_status": int(status),
            "worst_status": worst,
            "skin_c": max((temps[row[2]] for row in skins), default=None),
        }
        readings.append(Reading(temps_c=temps, throttled=worst > 0, details=details))
    return readings


def parse_app(text: str) -> list[Reading]:
    readings = []
    for event in parse_events(text):
        if isinstance(event, Readings):
            values, status = event.values, event.values.get("thermal_status")
            reading = Reading(
                time_s=event.unix_s,
                battery=battery_of_app(values) if "battery_status" in values else None,
                temps_c=real_temps([("battery", scaled(values.get("battery_temperature"), 0.1))]),
                throttled=None if status is None else status > 0,
            )
            readings.append(reading)
    return readings


def parse_odpm(text: str) -> list[Reading]:
    channels = re.findall(r"CH\d+\(T=(\d{1,18})\)\[(.+?)\], *(\d{1,20})\b", text)
    counters = ((rail, Counter(int(uj) / 1e6, int(ms) / 1e3)) for ms, rail, uj in channels)
    return [
        Reading(
            time_s=next(iter(read.values())).time_s,
            counters=read,
            covers=f"{len(read)} power rails, not the whole phone",
        )
        for read in rounds(counters)
    ]
