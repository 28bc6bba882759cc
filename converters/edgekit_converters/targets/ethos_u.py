"""LiteRT's integer file, compiled by Arm's Vela for an Ethos-U."""

import csv
from collections import Counter
from pathlib import Path
from typing import Any

from edgekit._bundle.manifest import Part
from edgekit._errors import EdgekitError
from edgekit._output.bundles import Workspace
from edgekit._progress import report
from edgekit_converters import contained
from edgekit_converters.graphs import placement
from edgekit_converters.graphs.backend import GraphBackend, Quantized
from edgekit_converters.graphs.operands import TRANSLATED
from edgekit_converters.recipe import Recipe
from edgekit_converters.targets import Target, cells, litert

_FILE = "model_vela.tflite"
_SIZES = {"u55": (128, 32, 64, 256), "u65": (256, 512), "u85": (128, 256, 512, 1024, 2048)}
#: The first is the default.
_NPUS = [f"{name}-{macs}" for name, sizes in _SIZES.items() for macs in sizes]


def run_vela(source: Path, npu: str, scratch: Path) -> dict[str, Any]:
    """It runs in a contained process."""
    from ai_edge_litert.tools import flatbuffer_utils
    from ethosu.vela import vela

    report("Compiling with Vela", 0, 1)
    if vela.main([str(source), f"--accelerator-config={npu}", f"--output-dir={scratch}"]):
        raise EdgekitError("Vela refused the model")
    compiled = flatbuffer_utils.read_model((scratch / _FILE).replace(source.with_name(_FILE)))
    kinds = Counter(
        flatbuffer_utils.opcode_to_name(compiled, operator.opcodeIndex)
        for operator in compiled.subgraphs[0].operators
    )
    with next(scratch.glob("*_summary_*.csv")).open(encoding="utf-8") as file:
        [summary] = csv.DictReader(file)
    return {
        "partitions": kinds.pop("CUSTOM", 0),
        "ops_outside": dict(kinds.most_common()),
        "estimates": {
            "sram_bytes": round(1024 * float(summary["sram_memory_used"])),
            "npu_cycles": round(float(summary["cycles_total"])),
            "clock_hz": float(summary["core_clock"]),
        },
    }


def _compile(made: Quantized, recipe: Recipe, work: Workspace) -> Part:
    part, npu = litert.compile_graph(made, recipe, work), f"ethos-{recipe.soc or _NPUS[0]}"
    arguments = work.bundle / litert.FILE, npu, work.scratch
    found = contained.call("Vela", f"{__name__}:run_vela", *arguments)
    outside = sum(found["ops_outside"].values()) / sum(part.ops.values())
    found["estimates"]["npu_share_of_operators"] = round(1 - outside, 3)
    fixed = {"runtime": "ethos-u", "processor": "npu", "files": [_FILE, litert.FILE]}
    return part.model_copy(update=found | fixed | {"settings": {"accelerator": npu}})


TARGET = Target(
    name="ethos-u",
    devices="Microcontrollers and i.MX 93 with Arm's NPU",
    file="_vela.tflite",
    cells=cells("simulated", graphs=["w8a8"]),
    graphs=GraphBackend({"w8a8": (8, 16)}, placement.ETHOS_U, _compile, TRANSLATED),
    runtimes=("ethos-u",),
    modules=(*litert.TARGET.modules, "ethosu"),
    toolchain=litert.TOOLCHAIN,
    choices={"soc": (None, *_NPUS)},
)
