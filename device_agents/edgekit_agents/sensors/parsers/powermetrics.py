"""macOS's powermetrics, as text or as property lists."""

import re

from edgekit_agents.sensors.reading import NUMBER, Reading, number, real_temps, scaled

_PARTS = ("cpu", "gpu", "ane", "dram")
_COMBINED, _PACKAGE = "the CPU, GPU and Neural Engine", "the processor's package"


def _reading(watts: dict[str, float | None], elapsed_s: float | None, pressure: str) -> Reading:
    total = "combined" if watts.get("combined") is not None else "package"
    return Reading(
        power_w=watts.get(total),
        elapsed_s=elapsed_s,
        covers=_COMBINED if total == "combined" else _PACKAGE,
        rails_w={name: w for name in _PARTS if (w := watts.get(name)) is not None},
        throttled=pressure != "Nominal" if pressure else None,
    )


def parse_powermetrics(text: str) -> list[Reading]:
    if "<plist" in text:
        return [_from_plist(plist) for plist in text.split("<plist")[1:] if "</plist>" in plist]
    readings = []
    for sample in text.split("*** Sampled system activity")[1:]:
        lines = re.findall(rf"(?m)^(\w+) Power(?: \(.*\))?: *({NUMBER}) *mW", sample)
        # GPU Power can come twice, and the first is the processor's.
        watts = {name.lower(): scaled(mw, 1e-3) for name, mw in reversed(lines)}
        if intel := re.search(rf"derived package power.*: *({NUMBER}) *W", sample):
            watts["package"] = float(intel[1])
        elapsed = re.search(rf"\(({NUMBER}) *ms elapsed", sample)
        pressure = re.search(r"pressure level: *(\w+)", sample)
        elapsed_s = elapsed and scaled(elapsed[1], 1e-3)
        reading = _reading(watts, elapsed_s, pressure[1] if pressure else "")
        dies = re.findall(rf"(\w+) die temperature: *({NUMBER})", sample)
        reading.temps_c = real_temps((name, float(c)) for name, c in dies)
        readings.append(reading)
    return readings


def _from_plist(plist: str) -> Reading:
    """Reads the first value of each key.

    plistlib refuses some of the numbers that powermetrics writes.
    """
    values = dict(reversed(re.findall(r"<key>(\w+)</key>\s*<\w+>([^<]*)</", plist)))
    watts = {n: scaled(values.get(f"{n}_power"), 1e-3) for n in (*_PARTS, "combined", "package")}
    if "package_watts" in values:
        watts["package"] = number(values["package_watts"])
    elapsed_s = scaled(values.get("elapsed_ns"), 1e-9)
    return _reading(watts, elapsed_s, values.get("thermal_pressure", ""))
