"""The Kotlin runtime on a JVM against Python: speed, memory, and equal replies.

    python -m benchmarks.kotlin

It needs Gradle and JDK 17, converts SmolLM2-135M, and takes about a quarter of an hour.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from statistics import median

import edgekit
from benchmarks.kotlin_peer import ANDROID_APP, QUESTIONS, python_replies, with_kotlins_onnxruntime
from benchmarks.timing import interleaved, ratio
from edgekit._host import cpu_name
from edgekit._runner.protocol import Job, Trial, parse_events

_ROUNDS = 11
# The heap is all there from the start, so that any growth is native.
_HEAP = ["-Xms128m", "-Xmx128m", "-XX:+AlwaysPreTouch"]
_JARS = f"{ANDROID_APP}/core/build/jars/*"
_JAVA = ["java", *_HEAP, "-cp", _JARS, str(Path(__file__).with_name("OnJvm.java"))]


def _output(command: list[str], environment: Mapping[str, str] = os.environ, text: str = "") -> str:
    return subprocess.check_output(command, env=environment, input=text, encoding="utf-8")


def speed(bundle: Path, pythons: Mapping[str, Mapping[str, str]]) -> None:
    """Each round is a new process, with one warm-up and one timed run."""
    (job := bundle.with_name("job.json")).write_text(
        Job(bundle=str(bundle), threads=2, repeats=1).model_dump_json()
    )
    decodes: dict[str, list[float]] = {name: [] for name in ("Kotlin", *pythons)}

    def prefill(name: str) -> float:
        command = [sys.executable, "-m", "edgekit._runner"] if name in pythons else [*_JAVA, "job"]
        events = parse_events(_output([*command, str(job)], pythons.get(name, os.environ)))
        *_, trial = (event for event in events if isinstance(event, Trial))
        decodes[name].append((trial.new_tokens - 1) / (trial.end_s - trial.first_token_s))
        return trial.prompt_tokens / (trial.first_token_s - trial.start_s)

    prefills = interleaved({name: name for name in decodes}, prefill, _ROUNDS)
    for phase, rates in (("Prefill", prefills), ("Decode", decodes)):
        ours = rates["Kotlin"][-_ROUNDS:]
        ratios = " | ".join(ratio(ours, rates[name][-_ROUNDS:]) for name in pythons)
        print(f"| {phase}, at {median(ours):.0f} tokens/s | {ratios} |", flush=True)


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
