"""Device settings, each as the shell text that reads it and the text that writes ``$1``."""

import shlex
from dataclasses import dataclass, replace
from itertools import starmap

from edgekit_agents.devices import Settings

#: How a run ends when a setting does not take.
REFUSED = 97
#: Follows the name of a setting that had another value when the run ended.
AT_END = "_at_end"
#: Follows the name of a setting that the user did not ask for, and that did not take.
NOT_SET = "_refused"

_POWER_MODE = "nvpmodel -q | sed -n '/NV Power Mode/{n;p;}'"
_SCREEN_TIMEOUT_MS = 86_400_000
_FAN = "$(ls /sys/class/hwmon/hwmon*/pwm1 /sys/devices/pwm-fan/target_pwm 2>/dev/null | head -n 1)"


@dataclass(frozen=True)
class Knob:
    name: str
    read: str
    #: The default fails, for a setting that can only be read.
    write: str = "false"
    #: Whether a run may go on without the setting, which only steadies it and was not asked for.
    is_optional: bool = False


_LOCKED = Knob(
    "locked",
    "dumpsys window | grep -qE '(DreamingLockscreen|ShowingLockscreen|KeyguardShowing)=true' "
    "&& echo true",
)
# The tool tells its state only to root, but it is on when the CPU's lowest clock is its highest.
_JETSON_CLOCKS = Knob(
    "jetson_clocks",
    "command -v jetson_clocks >/dev/null && cd /sys/devices/system/cpu/cpu0/cpufreq && "
    '{ [ "$(cat scaling_min_freq)" = "$(cat scaling_max_freq)" ] && echo true || echo false; }',
    # Without stored clocks, choosing the power mode again frees them.
    'f="$home/clocks"; if [ "$1" = true ]; then rm -f "$f"; '
    '$SUDO jetson_clocks --store "$f" && $SUDO jetson_clocks; '
    'elif [ -e "$f" ]; then $SUDO jetson_clocks --restore "$f"; rm -f "$f"; '
    f'else echo no | $SUDO nvpmodel -m "$({_POWER_MODE})"; fi',
)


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
            is_optional=wanted.screen is None,
        )
        # With its screen off, a phone on battery suspends. So on is the default.
        dark, manual = wanted.screen == "off", None if wanted.brightness is None else 0
        doze = Knob(
            "doze",
            "dumpsys deviceidle enabled",
            '[ "$1" = 1 ] && k=enable || k=disable; dumpsys deviceidle $k',
        )
        timeout = _android("screen_timeout", "system screen_off_timeout")
        return [
            (replace(timeout, is_optional=True), _SCREEN_TIMEOUT_MS),
            (screen, "off" if dark else "on"),
            (doze, 0) if dark else (_LOCKED, None),
            (_android("auto_brightness", "system screen_brightness_mode"), manual),
            (_android("brightness", "system screen_brightness"), wanted.brightness),
            (_android("power_mode", "global low_power"), wanted.power_mode),
        ]
    if system.startswith("macOS"):
        # A Mac that has a High Power Mode too calls the setting powermode.
        read = "pmset -g | sed -nE 's/^ *(low)?powermode +//p'"
        write = "$SUDO pmset $(pmset -g | grep -oE '(low)?powermode') \"$1\""
        low_power = Knob("power_mode", read, write)
        return [(low_power, wanted.power_mode), (Knob("fan", "true"), wanted.fan)]
    clocks = None if wanted.jetson_clocks is None else str(wanted.jetson_clocks).lower()
    # NVIDIA's service would take the fan back.
    service = Knob(
        "fan_service",
        "systemctl is-active nvfancontrol | grep -x active || echo inactive",
        '[ "$1" = active ] && k=start || k=stop; $SUDO systemctl $k nvfancontrol',
    )
    return [
        # Some modes ask for a reboot, and the answer is no.
        (Knob("power_mode", _POWER_MODE, 'echo no | $SUDO nvpmodel -m "$1"'), wanted.power_mode),
        (Knob("power_mode_name", "nvpmodel -q | sed -n 's/NV Power Mode: *//p'"), None),
        (_JETSON_CLOCKS, clocks),
        *([] if wanted.fan is None else [(service, "inactive")]),
        (Knob("fan", f'cat "{_FAN}"', f'echo "$1" | $SUDO tee "{_FAN}"'), wanted.fan),
        (Knob("governor", "cat /sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"), None),
    ]


#: The way back is on the device's disk before anything changes, so it survives a crash.
FUNCTIONS = rf"""get() {{ (eval "$1") 2>/dev/null | tr -cd 'A-Za-z0-9_.-'; }}
change() {{
  [ -n "$now" ] || {{ echo "This device has no $1 that can be set."; return 1; }}
  {{ printf "(set -- '%s'; %s)\n" "$now" "$3"; cat "$home/restore" 2>/dev/null; }} >restore.new
  mv restore.new "$home/restore" || return
  write=$3; (set -- "$4"; eval "$write")
  for _ in 1 2 3 4 5; do now=$(get "$2"); [ "$now" = "$4" ] && return; sleep 0.3; done
  echo "$1 is still $now, and not $4."; return 1
}}
fix() {{
  now=$(get "$2")
  if [ -n "$4" ] && [ "$now" != "$4" ] && ! change "$@" >said 2>&1; then
    [ -n "$5" ] || {{ cat said >>err; finish {REFUSED}; }}
    echo "$1{NOT_SET}=$4" >>settings
  fi
  [ -z "$now" ] || echo "$1=$now" >>settings
}}
check() {{
  grep -q "^$1{NOT_SET}=" settings && return
  now=$(get "$2"); [ "$now" = "$3" ] || echo "$1{AT_END}=$now" >>settings
}}
"""

RESTORE = (
    'if [ -e "$home/restore" ]; then . "$home/restore" >/dev/null 2>&1; rm "$home/restore"; fi'
)


def fixing(system: str, wanted: Settings) -> str:
    def call(knob: Knob, value: object) -> str:
        words = [knob.name, knob.read, knob.write, "" if value is None else str(value)]
        return shlex.join(["fix", *words, "optional" if knob.is_optional else ""])

    return FUNCTIONS + "\n".join(starmap(call, knobs(system, wanted)))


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
