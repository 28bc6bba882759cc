"""Time and memory of the commands themselves, each in a process of its own.

    python -m benchmarks.footprint

It needs Linux, and downloads SmolLM2-1.7B (3.4 GB).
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


def main() -> None:
    print("| Command | Seconds | Peak MB | Result |\n|---|---|---|---|")
    bare = median(measure(sys.executable, "-c", "import click").seconds for _ in range(9))
    helped = sorted((measure(EDGEKIT, "--help") for _ in range(9)), key=lambda run: run.seconds)[4]
    row("`--help`", helped, f"{helped.seconds / bare:.1f} times Python importing `click`")
    with tempfile.TemporaryDirectory() as bundle:
        for model in ("smollm2-135m", "smollm2-1.7b"):
            download = f"from edgekit_zoo.locate import locate; locate({model!r})"
            measure(sys.executable, "-c", download)
            run = measure(EDGEKIT, "convert", model, "-o", bundle, "--json")
            made = json.loads(run.output)
            summary = f"{made['size_bytes'] / 1e6:,.0f} MB, KL {made['verification']['kl']:.4f}"
            row(f"`convert {model}`", run, summary)
            run = measure(EDGEKIT, "run", bundle, "What is the capital of France?")
            row("`run`, one question", run, run.output.strip())
            if model == "smollm2-135m":
                sizes = ("--prompt-tokens", "1920", "--new-tokens", "128", "--repeats", "1")
                row(
                    "`bench`, filling the context of 2,048",
                    measure(EDGEKIT, "bench", bundle, *sizes),
                )


if __name__ == "__main__":
    main()
