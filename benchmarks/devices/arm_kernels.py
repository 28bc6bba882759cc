"""The multiply-adds per cycle that llvm-mca predicts for our Arm products, and for llama.cpp's.

    python -m benchmarks.devices.arm_kernels [DOTPROD_LIBRARY I8MM_LIBRARY]

Those are llama.cpp's libggml-cpu.so for arm64, built without and with i8mm. Each product runs under
qemu-user, and every instruction that it executes goes through the model of a core. So scales and
unpacking count too, and caches and memory do not. It needs llvm-19 and libc6-arm64-cross.
"""

import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from edgekit.native import build

_COLUMNS, _ROWS = 512, 32
#: The peer's name for it, and the tokens that arm_kernels.c multiplies.
_PHASES = {"Prefill": ("gemm", 128), "Four tokens": ("gemm", 4), "Decode": ("gemv", 1)}
#: Each core with our kernels for it, and the layout that llama.cpp chooses there.
_CORES = {
    "cortex-a55": ("neon-dotprod", "4x4"),
    "cortex-a76": ("neon-dotprod", "4x4"),
    "neoverse-n1": ("neon-dotprod", "4x4"),
    "cortex-a710": ("neon-i8mm", "4x8"),
}
#: Our bits and block, by the peer's format.
_FORMATS = {"q8_0": (8, 128), "q4_0": (4, 128)}
_MARK = "d5032fff"


def _tool(*command: object, text: str = "") -> str:
    words = list(map(str, command))
    return subprocess.run(words, input=text, capture_output=True, text=True, check=True).stdout


@cache
def traced(program: Path, *arguments: object) -> list[str]:
    """Returns the instructions that the program executes between its two marks."""
    log, qemu = program.with_name("log"), ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
    _tool(*qemu, "-cpu", "max", "-d", "in_asm,exec,nochain", "-D", log, program, *arguments)
    blocks: dict[int, list[str]] = {}
    executed: list[str] = []
    for line in log.read_text().splitlines():
        if line.startswith("IN:"):
            block: list[str] = []
        elif translated := re.match(r"0x(\w+): +(\w{8})", line):
            if not block:
                blocks[int(translated[1], 16)] = block
            block.append(translated[2])
        elif started := re.match(r"Trace .*?/(\w+)/", line):
            executed += blocks[int(started[1], 16)]
    first = executed.index(_MARK) + 1
    words = executed[first : executed.index(_MARK, first)]
    listing = "\n".join(" ".join(map(hex, bytes.fromhex(word)[::-1])) for word in words)
    text = _tool("llvm-mc-19", "--disassemble", "-triple=aarch64", "-mattr=+all", text=listing)
    # llvm-mca would charge 100 cycles for a call, whose instructions are all here.
    return [re.sub(r"^\tbl(r?)\t", r"\tb\1\t", line) for line in text.splitlines()[1:]]


def cycles(instructions: list[str], core: str) -> int:
    flags = (
        "-mtriple=aarch64",
        f"-mcpu={core}",
        "-iterations=1",
        "-all-views=false",
        "-summary-view",
    )
    [found] = re.findall(
        r"Total Cycles: +(\d+)", _tool("llvm-mca-19", *flags, text="\n".join(instructions))
    )
    return int(found)


def spills(instructions: list[str]) -> int:
    """Counts the stores of whole vector registers to the stack."""
    return sum(bool(re.match(r"\tst\w+\tq.*\[(sp|x29)", line)) for line in instructions)


def main(libraries: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        target, program = build.PLATFORMS["linux-arm64"], Path(folder, "arm_kernels")
        objects = build.compile_objects("linux-arm64", Path(folder))
        harness = f"-I{build.SOURCES}", Path(__file__).with_suffix(".c")
        build.compiler("-target", target.triple, "-O2", *harness, *objects, "-o", program)
        print(f"| Core | Bits | {' | '.join(_PHASES)} | Our spills |\n{'|---' * 6}|")
        for core, (kernels, layout) in _CORES.items():
            for kind, (bits, block) in _FORMATS.items():
                cells, spilled = [], 0
                for name, tokens in _PHASES.values():
                    function = f"ggml_{name}_{kind}_{layout}_q8_0"
                    ours = traced(program, _COLUMNS, tokens, kernels, bits, block)
                    peer = [libraries[kernels]] if libraries else []
                    theirs = [traced(program, _COLUMNS, tokens, path, function) for path in peer]
                    rates = (_COLUMNS * _ROWS * tokens / cycles(t, core) for t in (ours, *theirs))
                    cells.append(" / ".join(f"{rate:.1f}" for rate in rates))
                    spilled += spills(ours)
                print(f"| {core} | {bits} | {' | '.join(cells)} | {spilled} |", flush=True)


if __name__ == "__main__":
    main(dict(zip(("neon-dotprod", "neon-i8mm"), sys.argv[1:], strict=False)))
