"""The native runner: the time of its first build, its size, and its speed against Python's runner.

    python -m benchmarks.devices.native_runner

It converts SmolLM2-135M, and takes about five minutes.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import click

from benchmarks.harness.bundles import WORK, bundle_at
from benchmarks.harness.timing import interleaved, ratio
from edgekit.common.host import cpu_name
from edgekit.native import build
from edgekit.native.build.binaries import runner_for
from edgekit.runner.protocol import Job, Trial, parse_events


def _print_first_builds() -> None:
    """The compiler's cache starts empty, as after installing."""
    for platform in ("android-arm64", "android-x86_64"):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["ZIG_GLOBAL_CACHE_DIR"] = os.environ["ZIG_LOCAL_CACHE_DIR"] = scratch
            start_s, runner = time.perf_counter(), build.build_runner(platform, Path(scratch))
            seconds = time.perf_counter() - start_s
            sizes = (
                f"{path.stat().st_size / 1e3:.0f} kB"
                for path in (runner, build.build_library(platform, Path(scratch)))
            )
            click.echo(
                f"{platform}: built in {seconds:.0f} s; runner and library: {', '.join(sizes)}"
            )
            del os.environ["ZIG_GLOBAL_CACHE_DIR"], os.environ["ZIG_LOCAL_CACHE_DIR"]


def _seconds(command: list[str]) -> tuple[float, float]:
    """Returns the median times of prefill and of decode, in one process."""
    events = parse_events(subprocess.check_output(command, text=True))
    trials = [event for event in events if isinstance(event, Trial) and not event.warmup]
    prefill_s = median(trial.first_token_s - trial.start_s for trial in trials)
    return prefill_s, median(trial.end_s - trial.first_token_s for trial in trials)


@click.command(help=__doc__)
@click.option("--work", default=WORK, type=click.Path(path_type=Path))
@click.option("--rounds", default=41)
def main(work: Path, rounds: int) -> None:
    click.echo(cpu_name())
    _print_first_builds()
    bundle = bundle_at(work, "smollm2-135m", "cpu", "w8").absolute()
    job = Job(bundle=str(bundle), threads=2, prompt_tokens=128, new_tokens=32, repeats=3)
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "job.json")).write_text(job.model_dump_json(), "utf-8")
        commands = {
            "Python": [sys.executable, "-m", "edgekit._runner", str(path)],
            "native": [str(runner_for(build.host_platform())), str(path)],
        }
        times = interleaved(commands, _seconds, rounds)
    for number, phase in enumerate(("Prefill", "Decode")):
        pythons, ours = ([pair[number] for pair in times[name]] for name in commands)
        click.echo(f"{phase}, the native runner's speed over Python's: {ratio(pythons, ours)}")


if __name__ == "__main__":
    main()
