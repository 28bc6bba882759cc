"""The shell text that samples sensors on a device, with no round trip and few processes."""

import re
from collections.abc import Iterable

from edgekit_agents.sensors.gauge import Hints
from edgekit_agents.sensors.kinds import KINDS, Kind
from edgekit_agents.sensors.telemetry import Telemetry, parse_log

#: ``stamp`` prints the time, and ``show`` prints files as ``path:line``. bash 5 and Android's shell
#: tell the time themselves. macOS has neither, and its date knows no fractions.
FUNCTIONS = r"""export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"
SUDO=; [ "$(id -u)" = 0 ] || SUDO='sudo -n'
if [ -n "$EPOCHREALTIME" ]; then stamp() { echo "@ $EPOCHREALTIME"; }
elif date +%N | grep -q '^[0-9]'; then stamp() { date '+@ %s.%N'; }
else stamp() { perl -MTime::HiRes=time -e 'printf "@ %.6f\n", time'; }; fi
show() {
  for f; do [ -r "$f" ] && while read -r l || [ -n "$l" ]; do echo "$f:$l"; l=; done <"$f"; done
}
"""

# bash can wait on a pipe that stays empty, which saves a process for each sample.
_NAP = """nap() { sleep "$1"; }
if [ "${BASH_VERSINFO:-0}" -ge 4 ] && mkfifo .nap; then nap() { read -r -t "$1" _ <>.nap; }; fi
"""


def _one_sample(kind: Kind) -> str:
    if kind.stream:
        # The output ends where the second sample starts.
        first = f'case $l in {kind.starts}) [ -n "$n" ] && break; n=1;; esac; echo "$l"'
        return f"MS=50; n=; {kind.stream} | while read -r l; do {first}; done"
    return f"show {kind.files}" if kind.files else str(kind.command)


def read_once(names: Iterable[str]) -> str:
    kinds = [KINDS[name] for name in names]
    reads = (f"echo '# edgekit {k.name}'; {{ {_one_sample(k)}; }} 2>/dev/null" for k in kinds)
    return FUNCTIONS + "\n".join([*reads, "true"])


def on_devices() -> list[str]:
    return [name for name, kind in KINDS.items() if kind.files or kind.command or kind.stream]


def parse_once(output: str, hints: Hints) -> dict[str, Telemetry]:
    """Returns the sensors that said something."""
    _, *sections = re.split(r"(?m)^# edgekit (\w+)$", output)
    logs = {}
    for name, text in zip(sections[::2], sections[1::2], strict=True):
        if name in KINDS and (name != "thermal_zones" or "/type:" in text):
            log = parse_log(text, KINDS[name], hints, loaded=True)
            values = (
                (r.rails_w, r.counters, r.battery, r.temps_c, r.details) for r in log.readings
            )
            if log.watts.size or any(map(any, values)):
                logs[name] = log
    return logs


def samplers(names: Iterable[str], rate_hz: float) -> str:
    """Returns a script with one loop for each sensor, so that a slow one delays no other.

    They write ``NAME.log`` while ``running`` succeeds. A stream ends when its pipe closes.
    """
    loops = []
    for kind in (KINDS[name] for name in names):
        period_s = 1 / rate_hz if kind.fast else max(1 / rate_hz, 1)
        if kind.stream:
            loop = (
                f"MS={round(1000 * period_s)}; {kind.stream} | while running && read -r l; do "
                f'case $l in {kind.starts}) stamp;; esac; echo "$l"; done'
            )
        else:
            loop = f"while running; do stamp; {_one_sample(kind)}; nap {period_s:.3f}; done"
        loops.append(f"{{ echo '# edgekit {kind.name}'; {loop}; }} >{kind.name}.log 2>/dev/null &")
    return _NAP + "\n".join(loops) if loops else ""
