"""The Kotlin runtime on a JVM against Python: speed, memory, and equal replies.

    python -m benchmarks.devices.kotlin

It needs Gradle and JDK 17, converts SmolLM2-135M, and takes about five minutes.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from subprocess import PIPE

import edgekit
from benchmarks.harness.timing import interleaved, ratio
from edgekit.common.host import cpu_name

ANDROID_APP = Path(__file__).parents[2] / "android_app"
#: Model-written.
QUESTIONS = [
    f"{ask} {topic}."
    for ask in ("Explain", "Write a poem about", "List five facts about", "Write Python code about")
    for topic in ("the tides", "prime numbers", "Tokyo (東京)", "café culture ☕", "a cat")
]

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


def speed(bundle: Path) -> None:
    """Both answer a prompt of 512 tokens: with one token from an empty cache, or with 32 more."""
    commands = {"Python": [sys.executable, "-c", _TIMED], "Kotlin": [*_JAVA, "timed"]}
    with ExitStack() as stack:
        start = partial(subprocess.Popen, stdin=PIPE, stdout=PIPE, text=True)
        processes = {n: stack.enter_context(start([*c, str(bundle)])) for n, c in commands.items()}
        for phase, tokens in (("Prefill", 1), ("Decode", 32)):
            times = interleaved(processes, partial(_seconds, tokens), 21)
            print(f"{phase}, Kotlin's speed over Python's: {ratio(*times.values())}")


def replies(bundle: Path) -> None:
    ours = _output([*_JAVA, "replies", str(bundle)], text="\n".join(QUESTIONS)).splitlines()
    model = edgekit.load(bundle)
    theirs = (model.generate(q, max_tokens=64, ignore_eos=True).token_ids for q in QUESTIONS)
    equal = sum(json.loads(line) == ids for line, ids in zip(ours, theirs, strict=True))
    print(f"Equal replies of 64 tokens: {equal} of {len(QUESTIONS)}", flush=True)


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
        bundle = edgekit.convert("smollm2-135m", output=work).bundle
        print(cpu_name())
        speed(bundle)
        replies(bundle)
        memory(bundle)


if __name__ == "__main__":
    main()
