"""The Kotlin runtime on a JVM against Python: speed, memory, and equal replies.

    python -m benchmarks.kotlin

It needs Gradle and JDK 17, converts SmolLM2-135M, and takes about a quarter of an hour.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from subprocess import PIPE

import edgekit
from benchmarks.kotlin_peer import ANDROID_APP, QUESTIONS, python_replies, with_kotlins_onnxruntime
from benchmarks.timing import interleaved, ratio
from edgekit.common.host import cpu_name

_TIMED = """
import sys, time, edgekit
model = edgekit.load(sys.argv[1], threads=2)
for count in map(int, sys.stdin):
    if count == 1:
        model.reset()
    start = time.perf_counter()
    model.generate(range(100, 612), max_tokens=count, ignore_eos=True)
    print(time.perf_counter() - start, flush=True)
"""
# The heap is all there from the start, so that any growth is native.
_HEAP = ["-Xms128m", "-Xmx128m", "-XX:+AlwaysPreTouch"]
_JARS = f"{ANDROID_APP}/core/build/jars/*"
_JAVA = ["java", *_HEAP, "-cp", _JARS, str(Path(__file__).with_name("OnJvm.java"))]


def _output(command: list[str], text: str = "") -> str:
    return subprocess.check_output(command, input=text, encoding="utf-8")


def _seconds(tokens: int, process: "subprocess.Popen[str]") -> float:
    assert process.stdout is not None
    time.sleep(0.2)  # Until the last one's threads have stopped spinning.
    print(tokens, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def speed(bundle: Path, pythons: Mapping[str, Mapping[str, str]]) -> None:
    """Both answer a prompt of 512 tokens: with one token from an empty cache, or with 32 more."""
    with ExitStack() as stack:

        def start(command: list[str], environment: Mapping[str, str]) -> "subprocess.Popen[str]":
            whole = [*command, str(bundle)]
            return stack.enter_context(
                subprocess.Popen(whole, env=environment, stdin=PIPE, stdout=PIPE, text=True)
            )

        processes = {name: start([sys.executable, "-c", _TIMED], e) for name, e in pythons.items()}
        processes["Kotlin"] = start([*_JAVA, "timed"], os.environ)
        for phase, tokens, computed, rounds in (("Prefill", 1, 512, 41), ("Decode", 32, 32, 81)):
            times = interleaved(processes, partial(_seconds, tokens), rounds)
            ratios = " | ".join(ratio(times[name], times["Kotlin"]) for name in pythons)
            print(f"| {phase}, at {computed / median(times['Kotlin']):.0f} tokens/s | {ratios} |")


def replies(bundle: Path, pythons: Mapping[str, Mapping[str, str]]) -> None:
    ours = _output([*_JAVA, "replies", str(bundle)], text="\n".join(QUESTIONS)).splitlines()
    counts = []
    for environment in pythons.values():
        pairs = zip(ours, python_replies(bundle, environment), strict=True)
        counts.append(f"{sum(json.loads(a) == b['ids'] for a, b in pairs)} of {len(QUESTIONS)}")
    print(f"| Equal replies of 64 tokens, `{bundle.name}` | {' | '.join(counts)} |", flush=True)


def memory(bundle: Path) -> None:
    rows = [line.split() for line in _output([*_JAVA, "memory", str(bundle)]).splitlines()]
    for phase in ("generations", "loads"):
        sizes = [1024 * int(size) / 1e6 for name, size in rows if name == phase]
        fifth = len(sizes) // 5
        medians = (f"{median(sizes[at : at + fifth]):.0f}" for at in range(0, len(sizes), fifth))
        print(f"Resident MB in each fifth of {len(sizes)} {phase}: {', '.join(medians)}")


def main() -> None:
    subprocess.run(["gradle", "-q", "--no-daemon", ":core:jars"], cwd=ANDROID_APP, check=True)
    with tempfile.TemporaryDirectory() as work:
        same = with_kotlins_onnxruntime(Path(work, "onnxruntime"))
        pythons = {"Kotlin's ONNX Runtime": same, "The installed one": os.environ}
        w8, f32 = (
            edgekit.convert("smollm2-135m", output=Path(work, quant), quant=quant).bundle
            for quant in ("w8", "f32")
        )
        print(f"{cpu_name()}\n\n| Against Python on | {' | '.join(pythons)} |\n|---|---|---|")
        speed(w8, pythons)
        replies(w8, pythons)
        replies(f32, pythons)
        memory(w8)


if __name__ == "__main__":
    main()
