"""Every kind of log: how it is recognised, parsed and sampled. A new sensor is one entry here."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from edgekit_agents.sensors.parsers import (
    android,
    batteries,
    jetson,
    linux,
    powermetrics,
    raspberry,
)
from edgekit_agents.sensors.reading import Reading


@dataclass(frozen=True)
class Kind:
    name: str
    marker: str
    parse: Callable[[str], list[Reading]]
    #: One of these three says how a device gives it. Shell patterns of files:
    files: str | None = None
    #: A command that prints one sample:
    command: str | None = None
    #: A command that goes on printing, every ``$MS`` milliseconds:
    stream: str | None = None
    #: The shell pattern of the line that starts each of the stream's samples.
    starts: str = "*"
    #: Whether it is sampled at the full rate, and not once a second.
    fast: bool = False
    #: Whether a value stays the same until it is next refreshed, however often it is read.
    holds: bool = False


_INA = "/sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*"
_OLD_INA = "/sys/bus/i2c/drivers/ina3221x/*/iio:device*"
_ZONES, _RAPL = "/sys/class/thermal/thermal_zone*", "/sys/class/powercap/intel-rapl:*"
_POLICIES = "/sys/devices/system/cpu/cpufreq/policy*"
_GPU_FIELDS = "index,power.draw,temperature.gpu,clocks_throttle_reasons.sw_thermal_slowdown"

#: Of the sensors that give power, the first is used.
KINDS = {
    kind.name: kind
    for kind in (
        Kind(
            "ina3221",
            r"in[123]_label:|rail_name_\d:",
            jetson.parse_ina3221,
            files=f"{_INA}/in[123]_label {_INA}/in[123]_input {_INA}/curr[123]_input "
            f"{_OLD_INA}/rail_name_? {_OLD_INA}/in_power?_input "
            "/sys/bus/i2c/drivers/ina238/*/hwmon/hwmon*/power1_input",
            fast=True,
            holds=True,
        ),
        Kind(
            "tegrastats",
            r"\bRAM \d+/\d+MB",
            jetson.parse_tegrastats,
            stream="tegrastats --interval $MS",
            fast=True,
        ),
        Kind(
            "power_supply",
            r"(?:^|:|POWER_SUPPLY_)(?:VOLTAGE|CURRENT)_(?:NOW|AVG)=",
            batteries.parse_power_supply,
            files="/sys/class/power_supply/battery/uevent /sys/class/power_supply/*/online",
            fast=True,
            holds=True,
        ),
        Kind(
            "dumpsys_battery",
            "Current Battery Service state",
            batteries.parse_dumpsys_battery,
            command='dumpsys battery && echo "current_now: $(cmd battery get -f current_now)"',
            holds=True,
        ),
        Kind(android.APP, r'"event": ?"readings"', android.parse_app, holds=True),
        Kind("iphone_battery", "InstantAmperage", batteries.parse_iphone_battery, holds=True),
        Kind(
            "odpm",
            r"CH\d+\(T=\d+\)\[",
            android.parse_odpm,
            files="/sys/bus/iio/devices/iio:device*/energy_value",
            fast=True,
        ),
        Kind(
            "rpi_pmic",
            r"_A current\(\d+\)=",
            raspberry.parse_vcgencmd,
            command="vcgencmd pmic_read_adc",
            fast=True,
        ),
        Kind(
            "powermetrics",
            r"Sampled system activity|<key>elapsed_ns<",
            powermetrics.parse_powermetrics,
            stream="$SUDO powermetrics -s cpu_power,thermal -b 1 -i $MS",
            starts="*Sampled*",
            fast=True,
        ),
        Kind(
            "rapl",
            "energy_uj:",
            linux.parse_rapl,
            files=f"{_RAPL}/name {_RAPL}/energy_uj {_RAPL}/max_energy_range_uj",
            fast=True,
        ),
        Kind(
            "nvml",
            r"power\.draw|temperature\.gpu",
            linux.parse_nvidia_smi,
            stream=f"nvidia-smi --query-gpu={_GPU_FIELDS} --format=csv,noheader,nounits -lms $MS",
            starts="0,*",
            fast=True,
            holds=True,
        ),
        Kind(
            "dumpsys_thermalservice",
            r"Thermal Status: *\d",
            android.parse_thermal_service,
            command="dumpsys thermalservice",
        ),
        Kind(
            "rpi_throttled",
            r"throttled=0x|temp=[\d.]+'C",
            raspberry.parse_vcgencmd,
            command="vcgencmd measure_temp && vcgencmd get_throttled",
        ),
        Kind(
            "thermal_zones",
            r"thermal_zone\d|cat \S*/temp",
            linux.parse_thermal_zones,
            files=f"{_ZONES}/type {_ZONES}/temp",
        ),
        Kind(
            "limits",
            r"scaling_(?:cur|max)_freq:|oc\d_event_cnt:",
            linux.parse_limits,
            files=f"{_POLICIES}/scaling_cur_freq {_POLICIES}/scaling_max_freq "
            "/sys/class/hwmon/hwmon*/oc?_event_cnt",
        ),
        Kind("nvpmodel", "NV Power Mode:", jetson.parse_nvpmodel),
    )
}


def kind_of(text: str) -> Kind | None:
    """Recognises a log. The agent's own logs name their kind on the first line."""
    if named := re.match(r"# edgekit (\w+)\n", text):
        return KINDS.get(named[1])
    return next((kind for kind in KINDS.values() if re.search(kind.marker, text, re.M)), None)
