"""What a Raspberry Pi's vcgencmd prints."""

import re

from edgekit_agents.sensors.reading import NUMBER, Reading, real_temps, rounds

_FLAGS = ("under_voltage", "frequency_capped", "throttled", "soft_temp_limit")
_SINCE_BOOT = 16


def parse_vcgencmd(text: str) -> list[Reading]:
    readings = []
    for values in rounds(re.findall(rf"(\w+_[AV]) (?:current|volt)\(\d+\)=({NUMBER})", text)):
        names = [key[:-2] for key in values if key.endswith("A") and f"{key[:-1]}V" in values]
        rails = {name: float(values[f"{name}_A"]) * float(values[f"{name}_V"]) for name in names}
        covers = "the PMIC's rails, without USB, HATs and NVMe"
        readings.append(Reading(power_w=sum(rails.values()) or None, covers=covers, rails_w=rails))
    for celsius in re.findall(rf"temp=({NUMBER})'C", text):
        readings.append(Reading(temps_c=real_temps([("soc", float(celsius))])))
    for code in re.findall(r"throttled=0x([0-9a-fA-F]{1,8})", text):
        now, since_boot = (
            [flag for bit, flag in enumerate(_FLAGS, first) if int(code, 16) >> bit & 1]
            for first in (0, _SINCE_BOOT)
        )
        details = {"now": now, "since_boot": since_boot}
        readings.append(Reading(throttled=bool(now), details=details))
    return readings
