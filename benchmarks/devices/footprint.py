"""Time and memory of the commands themselves, each in a process of its own.

    python -m benchmarks.devices.footprint        # the cpu target; downloads SmolLM2-1.7B (3.4 GB)
    python -m benchmarks.devices.footprint qnn

It needs Linux. A peak is that of the largest single process.
"""

import json
import sys
import tempfile
from statistics import median

from benchmarks.harness.commands import EDGEKIT, Run, measure


def row(what: str, run: Run, note: str = "") -> None:
    print(f"| {what} | {run.seconds:.2f} | {run.peak_mb:,.0f} | {note} |", flush=True)


def convert(model: str, bundle: str, *flags: str) -> None:
    measure(
        sys.executable,
        "-c",
        f"from edgekit_zoo.origins.locate import locate; locate({model!r})",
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
