"""The Kotlin runtime on a JVM: its memory, and whether its replies are Python's.

    python -m benchmarks.devices.kotlin

It needs Gradle and JDK 17, converts SmolLM2-135M, and takes about five minutes.
"""

import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import edgekit
from edgekit.common.host import cpu_name

ANDROID_APP = Path(__file__).parents[2] / "android_app"
#: Model-written.
QUESTIONS = [
    f"{ask} {topic}."
    for ask in ("Explain", "Write a poem about", "List five facts about", "Write Python code about")
    for topic in ("the tides", "prime numbers", "Tokyo (東京)", "café culture ☕", "a cat")
]

# The heap is all there from the start, so that any growth is native.
_HEAP = ["-Xms128m", "-Xmx128m", "-XX:+AlwaysPreTouch"]
_JARS = f"{ANDROID_APP}/core/build/jars/*"
JAVA = ["java", *_HEAP, "-cp", _JARS, str(Path(__file__).with_name("OnJvm.java"))]


def _output(command: list[str], text: str = "") -> str:
    return subprocess.check_output(command, input=text, encoding="utf-8")


def replies(bundle: Path) -> None:
    ours = _output([*JAVA, "replies", str(bundle)], text="\n".join(QUESTIONS)).splitlines()
    model = edgekit.load(bundle)
    theirs = (model.generate(q, max_tokens=64, ignore_eos=True).token_ids for q in QUESTIONS)
    equal = sum(json.loads(line) == ids for line, ids in zip(ours, theirs, strict=True))
    print(f"Equal replies of 64 tokens: {equal} of {len(QUESTIONS)}", flush=True)


def memory(bundle: Path) -> None:
    rows = [line.split() for line in _output([*JAVA, "memory", str(bundle)]).splitlines()]
    for phase in ("generations", "loads"):
        sizes = [1024 * int(size) / 1e6 for name, size in rows if name == phase]
        fifth = len(sizes) // 5
        medians = (f"{median(sizes[at : at + fifth]):.0f}" for at in range(0, len(sizes), fifth))
        print(f"Resident MB in each fifth of {len(sizes)} {phase}: {', '.join(medians)}")


def build_jars() -> None:
    subprocess.run(["gradle", "-q", "--no-daemon", ":core:jars"], cwd=ANDROID_APP, check=True)


def main() -> None:
    build_jars()
    with tempfile.TemporaryDirectory() as work:
        bundle = edgekit.convert("smollm2-135m", output=work).bundle
        print(cpu_name())
        replies(bundle)
        memory(bundle)


if __name__ == "__main__":
    main()
