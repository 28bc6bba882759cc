"""Device settings, each as the shell text that reads it and the text that writes ``$1``."""

import shlex
from dataclasses import dataclass

from edgekit_agents.devices import Settings

#: How a run ends when a setting does not take.
REFUSED = 97
#: Follows the name of a setting that had another value when the run ended.
AT_END = "_at_end"

_SCREEN_TIMEOUT_MS = 86_400_000
_FAN = "$(ls /sys/class/hwmon/hwmon*/pwm1 /sys/devices/pwm-fan/target_pwm 2>/dev/null | head -n 1)"


@dataclass(frozen=True)
class Knob:
    name: str
    read: str
    #: The default fails, for a setting that can only be read.
    write: str = "false"


def _android(name: str, key: str) -> Knob:
    write = f'if [ "$1" = null ]; then settings delete {key}; else settings put {key} "$1"; fi'
    return Knob(name, f"settings get {key}", write)


def knobs(system: str, wanted: Settings) -> list[tuple[Knob, object]]:
    """Lists each setting with its wanted value, in the order of changing.

    Those with ``None`` are only recorded.
    """
    if system.startswith("Android"):
        screen = Knob(
            "screen",
            "dumpsys power | grep -q mWakefulness=Awake && echo on || echo off",
            '[ "$1" = on ] && k=WAKEUP || k=SLEEP; input keyevent KEYCODE_$k',
        )
        # With its screen off, a phone on battery suspends. So on is the default.
        dark, manual = wanted.screen == "off", None if wanted.brightness is None else 0
        doze = Knob(
            "doze",
            "dumpsys deviceidle enabled",
            '[ "$1" = 1 ] && k=enable || k=disable; dumpsys deviceidle $k',
        )
        return [
            (_android("screen_timeout", "system screen_off_timeout"), _SCREEN_TIMEOUT_MS),
            (screen, "off" if dark else "on"),
            *([(doze, 0)] if dark else []),
            (_android("auto_brightness", "system screen_brightness_mode"), manual),
            (_android("brightness", "system screen_brightness"), wanted.brightness),
            (_android("power_mode", "global low_power"), wanted.power_mode),
        ]
    if system.startswith("macOS"):
        read = "pmset -g | sed -n 's/^ *lowpowermode *//p'"
        low_power = Knob("power_mode", read, '$SUDO pmset lowpowermode "$1"')
        return [(low_power, wanted.power_mode), (Knob("fan", "true"), wanted.fan)]
    mode = "nvpmodel -q | sed -n '/NV Power Mode/{n;p;}'"
    # NVIDIA's service would take the fan back.
    service = Knob(
        "fan_service",
        "systemctl is-active nvfancontrol | grep -x active || echo inactive",
        '[ "$1" = active ] && k=start || k=stop; $SUDO systemctl $k nvfancontrol',
    )
    return [
        # Some modes ask for a reboot, and the answer is no.
        (Knob("power_mode", mode, 'echo no | $SUDO nvpmodel -m "$1"'), wanted.power_mode),
        (Knob("power_mode_name", "nvpmodel -q | sed -n 's/NV Power Mode: *//p'"), None),
        *([] if wanted.fan is None else [(service, "inactive")]),
        (Knob("fan", f'cat "{_FAN}"', f'echo "$1" | $SUDO tee "{_FAN}"'), wanted.fan),
        (Knob("governor", "cat /sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"), None),
    ]


#: The way back is on the device's disk before anything changes, so it survives a crash.
FUNCTIONS = rf"""get() {{ (eval "$1") 2>/dev/null | tr -cd 'A-Za-z0-9_.-'; }}
fix() {{
  now=$(get "$2")
  if [ -n "$4" ] && [ "$now" != "$4" ]; then
    [ -n "$now" ] || {{ echo "This device has no $1 that can be set." >>err; finish {REFUSED}; }}
    {{ printf "(set -- '%s'; %s)\n" "$now" "$3"; cat "$home/restore" 2>/dev/null; }} >restore.new
    mv restore.new "$home/restore"
    write=$3; (set -- "$4"; eval "$write") >>err 2>&1
    for _ in 1 2 3 4 5; do now=$(get "$2"); [ "$now" = "$4" ] && break; sleep 0.3; done
    [ "$now" = "$4" ] || {{ echo "$1 is still $now, and not $4." >>err; finish {REFUSED}; }}
  fi
  [ -z "$now" ] || echo "$1=$now" >>settings
}}
check() {{ now=$(get "$2"); [ "$now" = "$3" ] || echo "$1{AT_END}=$now" >>settings; }}
"""

RESTORE = (
    'if [ -e "$home/restore" ]; then . "$home/restore" >/dev/null 2>&1; rm "$home/restore"; fi'
)


def fixing(system: str, wanted: Settings) -> str:
    calls = (
        shlex.join(["fix", knob.name, knob.read, knob.write, "" if value is None else str(value)])
        for knob, value in knobs(system, wanted)
    )
    return FUNCTIONS + "\n".join(calls)


def checking(system: str, wanted: Settings) -> str:
    """Returns the script that checks the settings at the end of a run.

    A system may undo a setting: a lock screen goes dark, whatever the screen's timeout.
    """
    fixed = ((knob, value) for knob, value in knobs(system, wanted) if value is not None)
    return "\n".join(shlex.join(["check", knob.name, knob.read, str(v)]) for knob, v in fixed)


def core_mask(cores: str) -> str:
    """Returns the cores as a hexadecimal mask, which is the one form that every taskset takes."""
    mask = 0
    for span in cores.split(","):
        first, last = sorted(int(end) for end in (span.split("-") * 2)[:2])
        mask |= (2 << last) - (1 << first)
    return f"{mask:x}"
