"""The shell text of a detached run. Everything that varies goes in quoted."""

import shlex
from collections.abc import Sequence

from edgekit_agents.devices import Run, knobs
from edgekit_agents.sensors import sampling

BUSY = 75
#: A run's folder has this file if it was stopped for taking too long.
TIMED_OUT = "timed_out"
#: And this one with each reading of another program's peak memory, which it does not report.
MEMORY = "memory.log"

_WATCH_MEMORY = (
    f"while grep VmHWM /proc/$child/status; do sleep 0.5; done >>{MEMORY} 2>/dev/null &\n"
)
_BOOT = "$(cat /proc/sys/kernel/random/boot_id 2>/dev/null)"
#: ``alive FILE``: the process that wrote its number there is still going.
ALIVE = f'alive() {{ read -r p b <"$1" && [ "$b" = "{_BOOT}" ] && kill -0 "$p"; }} 2>/dev/null\n'

_BEGIN = f"""main=$$; child=; export TMPDIR="$PWD"; : >go
echo "$$ {_BOOT}" >pid.new; cp pid.new "$home/busy/pid"; mv pid.new pid
running() {{ [ -e go ] && kill -0 $main; }}
end_tree() (kill -s STOP $1; for p in $(pgrep -P $1); do end_tree $p; done; kill -s KILL $1)
finish() {{
  trap '' TERM
  [ -z "$child" ] || {{ end_tree $child; end_others; }} >/dev/null 2>&1
  rm -f go; {knobs.RESTORE}
  rm -rf "$home/busy"; echo "$1" >exit.new; mv exit.new exit; exit
}}
trap 'finish 143' TERM
awake='while [ -e go ] && kill -0 $0; do sleep 1; done'
command -v caffeinate >/dev/null && caffeinate -i sh -c "$awake" $main &
command -v systemd-inhibit >/dev/null && systemd-inhibit --what=sleep sh -c "$awake" $main &
"""


def _file(name: str, json_line: str) -> str:
    return f"cat >{name} <<'END'\n{json_line}\nEND"


def run_script(
    run: Run, commands: Sequence[Sequence[str]], system: str, home: str, end_others: str
) -> str:
    """Returns the script of a whole run.

    ``end_others`` ends what the commands started that is no child of theirs, such as an app.
    """
    cores = run.settings.cores
    pinned = ["taskset", knobs.core_mask(cores)] if cores else []
    watch_memory = "" if run.job else _WATCH_MEMORY
    steps = [
        f"stamp >>marks; {shlex.join([*pinned, *command])} >out.{number} 2>>err & child=$!\n"
        f"{watch_memory}"
        "wait $child; code=$?; child=; stamp >>marks; [ $code = 0 ] || finish $code"
        for number, command in enumerate(commands)
    ]
    watchdog = (
        f"(n=0; while running && [ $n -lt {run.timeout_s:.0f} ]; do sleep 1; n=$((n + 1)); done\n"
        f"running && : >{TIMED_OUT} && kill $main) &"
    )
    return "\n".join(
        [
            f"home={shlex.quote(home)}",
            f"end_others() {{ {end_others}; }}",
            sampling.FUNCTIONS + _BEGIN + watchdog,
            _file("notes.json", run.notes),
            _file("job.json", run.job.model_dump_json()) if run.job else "",
            knobs.fixing(system, run.settings),
            sampling.samplers(run.sensors, run.sample_hz),
            f"stamp >>marks; sleep {run.idle_s:.3f} & wait $!",
            *steps,
            knobs.checking(system, run.settings),
            "finish 0\n",
        ]
    )


def launch_script(folder: str, home: str, shell: str) -> str:
    """Returns the script that starts a run in the background.

    ``busy`` keeps out the runs of other hosts. What a crashed run left changed is put back.
    """
    return f"""home={shlex.quote(home)}; cd {shlex.quote(folder)} || exit
[ -e pid ] && exit
{sampling.FUNCTIONS}{ALIVE}if ! mkdir "$home/busy" 2>/dev/null; then
  [ -e "$home/busy/pid" ] || sleep 2
  alive "$home/busy/pid" && exit {BUSY}
  rm -rf "$home/busy"; mkdir "$home/busy" || exit {BUSY}
fi
{knobs.RESTORE}
$(command -v setsid) nohup {shell} run.sh >shell.txt 2>&1 </dev/null &
n=0; until [ -e pid ]; do
  n=$((n + 1)); [ $n -lt 2000 ] || {{ cat shell.txt; exit 1; }}; sleep 0.01
done"""


def discard_script(folder: str, home: str) -> str:
    return f"""home={shlex.quote(home)}; cd {shlex.quote(folder)} 2>/dev/null || exit 0
{ALIVE}if [ ! -e exit ]; then
  if alive pid; then
    kill $p; n=0; until [ -e exit ] || [ $n = 300 ]; do n=$((n + 1)); sleep 0.1; done
  fi
  {sampling.FUNCTIONS}alive "$home/busy/pid" || {{ {knobs.RESTORE}; }}
fi
cd ..; rm -rf {shlex.quote(folder)}"""
