"""tegrastats, the INA3221 in sysfs, and nvpmodel."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone

from edgekit_agents.sensors.reading import NUMBER, Reading, file_rounds, number, real_temps

#: The rails that make each board's total. The others are parts of these.
_TOTALS = (
    ("VIN",),
    ("VDD_IN",),
    ("POM_5V_IN",),
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),
)
_RAIL = re.compile(r"(?<!\S)(\w+) (\d{1,9})(?:mW)?(?:/\d+(?:mW)?){1,2}(?!\S)")
_ZONE = re.compile(rf"(?<!\S)([\w-]+)@({NUMBER})C")


def _with_total(rails_w: Mapping[str, float]) -> Reading:
    rails = {name: watts for name, watts in rails_w.items() if name != "NC"}
    for names in _TOTALS:
        if rails.keys() >= set(names):
            # Thor's VIN is the input of the whole board.
            carrier = " and its carrier board" if names == ("VIN",) else ""
            covers = f"the Jetson module{carrier} ({' + '.join(names)})"
            return Reading(power_w=sum(rails[n] for n in names), covers=covers, rails_w=rails)
    return Reading(rails_w=rails)


def parse_tegrastats(text: str) -> list[Reading]:
    readings = []
    for line in text.split("\n"):
        if not (ram := re.search(r"\bRAM (\d{1,9})/(\d{1,9})MB", line)):
            continue
        reading = _with_total({name: int(mw) / 1000 for name, mw in _RAIL.findall(line)})
        zones = ((name, float(c)) for name, c in _ZONE.findall(line) if name != "PMIC")
        load = re.search(r"GR3D(?:_FREQ)? (\d{1,3})%", line)
        reading.temps_c = real_temps(zones)
        reading.details = {
            "gpu_load_pct": int(load[1]) if load else None,
            "ram_used_mb": int(ram[1]),
            "ram_total_mb": int(ram[2]),
        }
        with suppress(ValueError):  # The stamp names no zone, so only differences mean anything.
            stamp = datetime.strptime(line[: ram.start()].strip(), "%m-%d-%Y %H:%M:%S")
            reading.time_s = stamp.replace(tzinfo=timezone.utc).timestamp()
        readings.append(reading)
    return readings


def parse_ina3221(text: str) -> list[Reading]:
    return [_with_total(dict(_rails(files))) for files in file_rounds(text)]


def _rails(files: Mapping[str, str]) -> list[tuple[str, float]]:
    """A channel that failed to read is left out."""
    rails = []
    for path, name in files.items():
        if label := re.fullmatch(r"(.*?)in([123])_label", path):
            values = (files.get(f"{label[1]}{kind}{label[2]}_input") for kind in ("in", "curr"))
            millivolts, milliamps = map(number, values)
            if millivolts is not None and milliamps is not None:
                rails.append((name, millivolts * milliamps / 1e6))
        elif old := re.fullmatch(r"(.*?)rail_name_(\d)", path):
            if (milliwatts := number(files.get(f"{old[1]}in_power{old[2]}_input"))) is not None:
                rails.append((name, milliwatts / 1e3))
        elif path.endswith("power1_input") and (microwatts := number(name)) is not None:
            rails.append(("VIN", microwatts / 1e6))  # Thor's INA238.
    return rails


def parse_nvpmodel(text: str) -> list[Reading]:
    mode = re.search(r"NV Power Mode: *(\S.*?)\s*\n\s*(\d{1,4})\b", text)
    fan = re.search(r"NV Fan Mode: *(\S+)", text)
    if not mode:
        return []
    details = {"mode_name": mode[1], "mode_id": int(mode[2]), "fan_mode": fan[1] if fan else None}
    return [Reading(details=details)]
