"""Time and memory of the commands themselves, each in a process of its own.

    python -m benchmarks.footprint          # the cpu target; downloads SmolLM2-1.7B (3.4 GB)
    python -m benchmarks.footprint qnn

It needs Linux. A peak is that of the largest single process.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

EDGEKIT = str(Path(sys.executable).with_name("edgekit"))


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float
    output: str


def measure(*command: str) -> Run:
    """This module imports little, because a child's peak starts from its parent's size."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed: {output}")
    return Run(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, output)


def row(what: str, run: Run, note: str = "") -> None:
    print(f"| {what} | {run.seconds:.2f} | {run.peak_mb:,.0f} | {note} |", flush=True)


def convert(model: str, bundle: str, *flags: str) -> None:
    measure(
        sys.executable,
        "-c",
        f"from edgekit_zoo.checkpoints.locate import locate; locate({model!r})",
    )
    run = measure(EDGEKIT, "convert", model, *flags, "-o", bundle, "--json")
    made = json.loads(run.output)
    summary = f"{made['size_bytes'] / 1e6:,.0f} MB, KL {made['verification']['kl']:.4f}"
    row(f"`convert {' '.join([model, *flags])}`", run, summary)


def qnn() -> None:
    with tempfile.TemporaryDirectory() as bundle:
        convert("smollm2-135m", bundle, "--target", "qnn", "--soc", "8gen3")


def cpu() -> None:
    bare = median(measure(sys.executable, "-c", "import click").seconds for _ in range(9))
    helped = sorted((measure(EDGEKIT, "--help") for _ in range(9)), key=lambda run: run.seconds)[4]
    row("`--help`", helped, f"{helped.seconds / bare:.1f} times Python importing `click`")
    with tempfile.TemporaryDirectory() as bundle:
        for model in ("smollm2-135m", "smollm2-1.7b"):
            convert(model, bundle)
            run = measure(EDGEKIT, "run", bundle, "What is the capital of France?")
            row("`run`, one question", run, run.output.strip())


if __name__ == "__main__":
    print("| Command | Seconds | Peak MB | Result |\n|---|---|---|---|")
    (qnn if sys.argv[1:] == ["qnn"] else cpu)()
