"""This edgekit against another one, such as the latest release, on one bundle and in one run.

    python -m benchmarks.language.release BUNDLE --python OTHER/.venv/bin/python

Each side runs in a process of its own, through the public API, and the rounds alternate.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import click

from benchmarks.harness.timing import interleaved, ratio
from edgekit.common.host import cpu_name

#: A program that reads a workload's name, and prints its rate. `bits` prints a hash of some logits.
_WORKER = """
import hashlib, sys, time, edgekit
model = edgekit.load(sys.argv[1], threads=2)
ids, question = list(range(100, 612)), "Tell me about the sea."
schema = {"type": "array", "items": {"type": "string", "maxLength": 20}, "minItems": 100}

def per_s(prompt, max_tokens, **options):
    start = time.perf_counter()
    reply = model.generate(prompt, max_tokens=max_tokens, **options)
    return (len(reply.token_ids) if max_tokens > 1 else len(prompt)) / (time.perf_counter() - start)

def load():
    start = time.perf_counter()
    edgekit.load(sys.argv[1], threads=2).generate("Hi", max_tokens=1)
    return 1 / (time.perf_counter() - start)

sampled = {"temperature": 0.8, "top_p": 0.95, "seed": 1}
workloads = {
    "bits": lambda: hashlib.sha256(model.logits(ids).tobytes()).hexdigest(),
    "load": load,
    "prefill": lambda: model.reset() or per_s(ids, 1),
    "greedy": lambda: per_s(question, 64, temperature=0, ignore_eos=True),
    "top_p": lambda: per_s(question, 64, **sampled, ignore_eos=True),
    "schema": lambda: per_s(question, 64, temperature=0, json_schema=schema),
}
for line in sys.stdin:
    print(workloads[line.strip()](), flush=True)
"""
_TITLES = {
    "load": "Loading and a first token",
    "prefill": "Prefill of 512 tokens",
    "greedy": "Greedy decode",
    "top_p": "Decode with `top_p=0.95`",
    "schema": "Decode in a JSON schema",
}
#: The other process's threads spin for a moment after their last call.
_SETTLE_S = 0.05


def _asked(workload: str, worker: "subprocess.Popen[str]") -> str:
    assert worker.stdin and worker.stdout
    time.sleep(_SETTLE_S)
    print(workload, file=worker.stdin, flush=True)
    return worker.stdout.readline()


def _rate(workload: str, worker: "subprocess.Popen[str]") -> float:
    return float(_asked(workload, worker))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("bundle", type=click.Path(exists=True, resolve_path=True))
@click.option("--python", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", default=31, type=click.IntRange(2))
def main(bundle: str, python: Path, rounds: int) -> None:
    with ExitStack() as held:
        # In this checkout's folder, the other Python would import this edgekit.
        folder = held.enter_context(tempfile.TemporaryDirectory())
        started = partial(
            subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder
        )
        workers = {
            name: held.enter_context(started([str(program), "-c", _WORKER, bundle], text=True))
            for name, program in (("this", sys.executable), ("other", python.absolute()))
        }
        are_equal = len({_asked("bits", worker) for worker in workers.values()}) == 1
        click.echo(f"{cpu_name()}, 2 threads. The logits {'are equal' if are_equal else 'differ'}.")
        click.echo("| Per second | This | The other | Ratio |\n|---|---|---|---|")
        for workload, title in _TITLES.items():
            rates = interleaved(workers, partial(_rate, workload), rounds)
            ours, theirs = rates["this"], rates["other"]
            click.echo(
                f"| {title} | {median(ours):,.1f} | {median(theirs):,.1f} | {ratio(ours, theirs)} |"
            )
        for name, worker in workers.items():
            both = {way: partial(_rate, way, worker) for way in ("top_p", "greedy")}
            rates = interleaved(both, lambda rate: rate(), rounds)
            click.echo(f"`top_p` over greedy, {name}: {ratio(rates['top_p'], rates['greedy'])}")


if __name__ == "__main__":
    main()
