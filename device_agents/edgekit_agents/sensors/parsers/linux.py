"""Thermal zones, RAPL and CPU frequencies in sysfs, and NVML through nvidia-smi."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from statistics import median

from edgekit.common.units import counted
from edgekit.errors import InputError
from edgekit_agents.sensors.reading import (
    Counter,
    Reading,
    file_rounds,
    number,
    real_temps,
    rounds,
    scaled,
)
from edgekit_zoo.files.tables import read_rows

_NOT_TEMPERATURES = re.compile(r"ibat|vbat|bcl|vph|^soc$|^PMIC-Die$|-lvl\d|_lvl\d", re.I)
_PLACEHOLDER = 2000
_FAR_BELOW_C = 25


def parse_thermal_zones(text: str) -> list[Reading]:
    if "/type:" in text:
        reads = [dict(_zones(files)) for files in file_rounds(text)]
    elif rows := re.findall(r"(?m)^\s*(thermal_zone\d+)[ \t]+(\S+)[ \t]*(\S*)", text):
        reads = list(rounds((zone, (kind, raw)) for zone, kind, raw in rows))
    else:
        reads = [_two_lists(text)]
    return [Reading(temps_c=_temps(zones)) for zones in reads]


def _zones(files: dict[str, str]) -> Iterator[tuple[str, tuple[str, str]]]:
    for path, kind in files.items():
        if zone := re.search(r"([^/]+)/type$", path):
            yield zone[1], (kind, files.get(f"{path[:-4]}temp", ""))


def _two_lists(text: str) -> dict[str, tuple[str, str]]:
    """Reads a terminal's transcript of ``cat */temp`` and ``cat */type``."""
    lines = [line.strip() for line in text.split("\n") if len(line.split()) == 1]
    values = [line for line in lines if number(line) is not None]
    kinds = [line for line in lines if number(line) is None]
    if len(values) != len(kinds):
        raise InputError(
            f"It lists {len(kinds)} zones and {len(values)} temperatures, so they cannot be "
            "paired. Capture them with: grep . /sys/class/thermal/*/type /sys/class/thermal/*/temp"
        )
    return {f"thermal_zone{n}": pair for n, pair in enumerate(zip(kinds, values, strict=True))}


def _temps(zones: dict[str, tuple[str, str]]) -> dict[str, float]:
    found = []
    for zone, (kind, text) in zones.items():
        raw = number(text)
        if raw is not None and raw != _PLACEHOLDER and not _NOT_TEMPERATURES.search(kind):
            # Thousandths are the rule. Some older boards have tenths and whole degrees too.
            unit = 1000 if abs(raw) >= 1500 else 10 if abs(raw) >= 150 else 1
            found.append((f"{kind} ({zone})", raw / unit))
    temps = real_temps(found)
    coldest = min(median(temps.values()) - _FAR_BELOW_C, 10) if temps else 0
    return {name: c for name, c in temps.items() if c > coldest}


def parse_rapl(text: str) -> list[Reading]:
    readings = []
    for files in file_rounds(text):
        counters = {}
        for path, name in files.items():
            folder = path.removesuffix("name")
            energy_j = scaled(files.get(f"{folder}energy_uj"), 1e-6)
            # Cores and graphics are parts of a package, and MMIO zones repeat one.
            wanted = re.fullmatch(r"package-\d+|dram", name) and "mmio" not in path
            if wanted and energy_j is not None:
                wraps_at_j = scaled(files.get(f"{folder}max_energy_range_uj"), 1e-6)
                zone = folder.rstrip("/").rpartition("/")[2]
                counters[f"{name} ({zone})"] = Counter(energy_j, None, wraps_at_j)
        memory = " and memory" if any(name.startswith("dram") for name in counters) else ""
        readings.append(Reading(counters=counters, covers=f"the CPU package{memory}"))
    return readings


def parse_limits(text: str) -> list[Reading]:
    """Reads frequencies in kHz, and a Jetson's counts of over-current events."""
    return [
        Reading(details={"/".join(p.split("/")[-2:]): number(v) for p, v in files.items()})
        for files in file_rounds(text)
    ]


def parse_nvidia_smi(text: str) -> list[Reading]:
    """Reads the CSV of ``--query-gpu``.

    Without a header, it has the columns that the agent asks for.
    """
    names = ["index", "power.draw", "temperature.gpu", "thermal_slowdown"]
    rows = []
    for cells in (row.cells for row in read_rows(text, ",", "nvidia-smi's output")):
        if any(cell.startswith(("power.draw", "temperature.gpu")) for cell in cells):
            names = [re.sub(r"(power\.draw).*", r"\1", cell) for cell in cells]
        elif len(cells) == len(names):
            row = dict(zip(names, cells, strict=True))
            rows.append((row.get("index") or row.get("uuid") or "0", row))
    return [_gpus(gpus) for gpus in rounds(rows)]


def _gpus(gpus: dict[str, dict[str, str]]) -> Reading:
    draws = {n: number(row.get("power.draw", "").removesuffix("W")) for n, row in gpus.items()}
    rails = {f"gpu{n}": watts for n, watts in draws.items() if watts is not None}
    states = [v for row in gpus.values() for k, v in row.items() if "thermal_slowdown" in k]
    reading = Reading(
        power_w=sum(rails.values()) if len(rails) == len(gpus) else None,
        covers=f"{counted(len(gpus), 'NVIDIA GPU board')}, without the CPU",
        rails_w=rails,
        temps_c=real_temps((f"gpu{n}", number(r.get("temperature.gpu"))) for n, r in gpus.items()),
        throttled="Active" in states if {"Active", "Not Active"} & set(states) else None,
    )
    with suppress(ValueError):
        text = next(iter(gpus.values())).get("timestamp", "")
        stamp = datetime.strptime(text, "%Y/%m/%d %H:%M:%S.%f")
        reading.time_s = stamp.replace(tzinfo=timezone.utc).timestamp()
    return reading
