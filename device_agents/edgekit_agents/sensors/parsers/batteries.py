"""Battery gauges: Android's dumpsys, Linux's power_supply, and an iPhone's."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from edgekit_agents.sensors.reading import Battery, Reading, number, real_temps, rounds, scaled

_STATUSES = {"2": "charging", "3": "discharging", "4": "not_charging", "5": "full"}
_LEAST_CHARGE_AH = 0.02  # A counter below this is in some other unit, or is not fitted.
_ERROR_CODE = -22


def _volts(raw: object) -> float | None:
    """Phones report volts, millivolts or microvolts. One cell or two leave no doubt which."""
    candidates = (scaled(raw, factor) for factor in (1, 1e-3, 1e-6))
    return next((volts for volts in candidates if volts and 2.5 <= volts <= 20), None)


def _charge_ah(raw: object) -> float | None:
    charge = scaled(raw, 1e-6)
    return charge if charge and charge >= _LEAST_CHARGE_AH else None


def _first(values: Mapping[str, str], *keys: str) -> float | None:
    found = (number(values.get(key)) for key in keys)
    return next((value for value in found if value not in (None, _ERROR_CODE)), None)


def parse_dumpsys_battery(text: str) -> list[Reading]:
    readings = []
    # A vendor's block may come before the standard one. Its keys are never the same.
    one_dump = r"(?s).*?Current Battery Service state.*?(?=\n\s*Current [\w ]+ state|$)"
    for dump in re.findall(one_dump, text):
        vendor, _, standard = dump.partition("Current Battery Service state")
        values = dict(reversed(re.findall(r"(?m)^\s*(\w[\w ]*?) *: *(\S.*?) *$", standard)))
        values |= dict(re.findall(r"(Battery current) *: *(\S+)", vendor))
        frozen = "UPDATES STOPPED" in standard
        powered = (key for key, v in values.items() if key.endswith(" powered") and v == "true")
        plugs = [key.split()[0].lower() for key in powered]
        battery = Battery(
            status=_STATUSES.get(values.get("status", ""), "unknown"),
            plugged="unknown" if frozen else next(iter(plugs), None),
            voltage_v=_volts(values.get("voltage")),
            raw_current=_first(values, "current_now", "current now", "Battery current"),
            level_pct=scaled(values.get("level"), 100 / (number(values.get("scale")) or 100)),
            charge_ah=_charge_ah(values.get("Charge counter")),
        )
        temps = {} if frozen else real_temps([("battery", scaled(values.get("temperature"), 0.1))])
        readings.append(Reading(battery=battery, temps_c=temps))
    return readings


def battery_of_app(values: Mapping[str, float]) -> Battery:
    """Reads the values of Android's BatteryManager, whose units are those of the battery
    service.
    """
    return Battery(
        status=_STATUSES.get(f"{values['battery_status']:.0f}", "unknown"),
        plugged=None if values.get("battery_plugged") == 0 else "unknown",
        voltage_v=_volts(values.get("battery_voltage")),
        raw_current=values.get("battery_current"),
        level_pct=values.get("battery_level"),
        charge_ah=_charge_ah(values.get("battery_charge")),
    )


def parse_power_supply(text: str) -> list[Reading]:
    pairs = re.findall(r"(?m)^(?:\S+:)?\s*(?:POWER_SUPPLY_)?([A-Z_0-9]+)=(.*?)\s*$", text)
    # A charger can feed a phone whose battery still says that it discharges.
    plugs = re.findall(r"/(usb|ac|wireless|dc|pc_port)/online:(\d)", text)
    online = next((plug for plug, state in plugs if state != "0"), None)
    readings = []
    for values in rounds(pairs):
        status = values.get("STATUS", "unknown").lower().replace(" ", "_")
        idle = status == "not_charging" and bool(plugs)
        battery = Battery(
            status=status,
            plugged=online or (None if status == "discharging" or idle else "unknown"),
            voltage_v=_volts(_first(values, "VOLTAGE_NOW", "VOLTAGE_AVG")),
            raw_current=_first(values, "CURRENT_NOW", "CURRENT_AVG"),
            level_pct=_first(values, "CAPACITY"),
            charge_ah=_charge_ah(_first(values, "CHARGE_COUNTER", "CHARGE_NOW")),
        )
        keys = {"battery": "TEMP", "charger": "CHARGER_TEMP"}
        temps = real_temps((name, scaled(_first(values, key), 0.1)) for name, key in keys.items())
        readings.append(Reading(battery=battery, temps_c=temps))
    return readings


def parse_iphone_battery(text: str) -> list[Reading]:
    """Reads what ``pymobiledevice3 diagnostics battery monitor`` prints: JSON, or a Python dict."""
    readings = []
    for line in re.findall(r"\{[^{}]*InstantAmperage[^{}]*\}", text):
        with suppress(ValueError):
            as_json = re.sub("True|False", lambda word: word[0].lower(), line).replace("'", '"')
            values = json.loads(as_json)
            current = number(values.get("InstantAmperage"))
            fed = values.get("IsCharging") or values.get("ExternalConnected") or (current or 0) >= 0
            battery = Battery(
                status="charging" if fed else "discharging",
                plugged="usb" if fed else None,
                voltage_v=_volts(values.get("Voltage")),
                raw_current=current,
                level_pct=number(values.get("CurrentCapacity")),
                charge_ah=None,
                current_unit="mA",
            )
            temps = real_temps([("battery", scaled(values.get("Temperature"), 0.01))])
            readings.append(Reading(battery=battery, temps_c=temps))
    return readings
