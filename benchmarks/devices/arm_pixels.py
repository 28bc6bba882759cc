"""The cycles that llvm-mca predicts for the Arm kernels of graphs, and for XNNPACK's in int8.

    python -m benchmarks.devices.arm_pixels XNNPACK_CHECKOUT

The method is that of arm_kernels.py. Each cell has our multiply-adds per cycle, and then XNNPACK's.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.devices.arm_kernels import cycles, traced
from edgekit.native import build

#: The outputs of arm_pixels.c's product, and the multiply-adds of its filter.
_OUTPUTS, _FILTERED = 56 * 64, 4 * 28 * 64 * 9
_COLUMNS = 32, 128, 512
#: XNNPACK's kernels, by their names in arm_pixels.c.
_PEERS = {
    "a55": "gemm-4x16c4-minmax-fp32-asm-aarch64-neondot-cortex-a55.S",
    "dotprod": "gemm-4x16c4-minmax-fp32-asm-aarch64-neondot-ld128.S",
    "i8mm": "gemm-4x16c8-minmax-fp32-neoni8mm.c",
    "filter": "dwconv-9p16c-minmax-fp32-neonv8-mla8-ld64.c",
}
#: Each core with our kernels for it, and the product that XNNPACK chooses there.
_CORES = {
    "cortex-a55": ("neon-dotprod", "a55"),
    "cortex-a76": ("neon-dotprod", "dotprod"),
    "neoverse-n1": ("neon-dotprod", "dotprod"),
    "cortex-a710": ("neon-i8mm", "i8mm"),
}


def _built(checkout: Path, folder: Path) -> Path:
    target = "-target", build.PLATFORMS["linux-arm64"].triple, "-O2"
    objects = build.compile_objects("linux-arm64", folder)
    (folder / "pthreadpool.h").write_text("typedef struct pthreadpool *pthreadpool_t;\n")
    for name, file in _PEERS.items():
        kind, shape, _, _, *variant = Path(file).stem.split("-")
        symbol = f"xnn_qs8_qc8w_{kind}_minmax_fp32_ukernel_{shape}__{'_'.join(variant)}"
        flags = f"-D{symbol}=for_{name}", "-DNDEBUG", "-mcpu=generic+dotprod+i8mm"
        includes = (f"-I{path}" for path in (checkout, checkout / "include", folder))
        source = checkout / f"src/qs8-qc8w-{kind}/gen/qs8-qc8w-{file}"
        objects.append(folder / f"{name}.o")
        build.compiler(*target, *flags, *includes, "-c", source, "-o", objects[-1])
    harness = f"-I{build.SOURCES}", Path(__file__).with_suffix(".c")
    build.compiler(*target, *harness, *objects, "-o", program := folder / "arm_pixels")
    return program


def _row(program: Path, core: str) -> list[str]:
    kernels, peer = _CORES[core]

    def of(side: str, kernel: str, columns: int = 0) -> int:
        return cycles(traced(program, side, kernel, columns), core)

    cells = []
    for columns in _COLUMNS:
        ours, macs = of(kernels, "product", columns), _OUTPUTS * columns
        rounded = macs / (ours + of(kernels, "round", columns))
        cells.append(f"{macs / ours:.1f} ({rounded:.1f}) / {macs / of('peer', peer, columns):.1f}")
    return [*cells, " / ".join(f"{_FILTERED / of(s, 'filter'):.1f}" for s in (kernels, "peer"))]


def main(checkout: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        program = _built(checkout, Path(folder))
        print("In brackets is our product with the rounding of its inputs, for 64 outputs.\n")
        titles = (f"{columns} inputs" for columns in _COLUMNS)
        print(f"| Core | {' | '.join(titles)} | Depthwise 3 x 3 |\n{'|---' * 5}|")
        for core in _CORES:
            print(f"| {core} | {' | '.join(_row(program, core))} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
