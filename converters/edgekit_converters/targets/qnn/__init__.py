"""The split graph, with its NPU parts compiled ahead of time for a Qualcomm chip."""

from dataclasses import replace
from pathlib import Path

from edgekit.blocks.linear import Linear
from edgekit_converters.calibration.decoder_statistics import walk
from edgekit_converters.calibration.sensitivity import MatrixScheme
from edgekit_converters.schemes.decoder import DecoderConversion
from edgekit_converters.targets import Capability, Compiled, DecoderBackend, Target, cells, cpu, npu
from edgekit_converters.targets.qnn import toolchain
from edgekit_converters.targets.qnn.chips import SOCS
from edgekit_converters.targets.qnn.graphs import BACKEND
from edgekit_converters.targets.qnn.products import QdqProduct, Ranges

# The emulator is some hundred times slower than the CPU.
_EMULATED_TOKENS = 512


def _measure_ranges(job: DecoderConversion, scheme: MatrixScheme) -> dict[str, Ranges]:
    def watcher(linear: Linear) -> Ranges:
        return Ranges(None if linear.name == "head" else scheme(linear))

    assert job.calibration is not None
    windows, context = job.calibration.windows, job.settings.context
    seen = walk(job.model, windows, context, job.scratch, watcher, "Measuring ranges")
    return {linear.name: ranges.done() for linear, ranges in seen}


def _compile(job: DecoderConversion, scheme: MatrixScheme, folder: Path) -> Compiled:
    ranges, scratch = _measure_ranges(job, scheme), job.scratch.folder
    split = npu.compile_split(
        job,
        scheme,
        folder,
        lambda _, linear, matrix: QdqProduct(matrix, ranges[linear.name], scratch),
    )
    chip = SOCS[str(job.settings.soc)]
    graphs = [scratch / part.files[0] for part in split.parts if part.processor == "npu"]
    toolchain.compile_graphs(graphs, chip, folder)
    compiled = {"ops": {"EPContext": 1}, "verification": "emulated", "settings": chip}
    parts = [p.model_copy(update=compiled) if p.processor == "npu" else p for p in split.parts]
    scope = f"all {len(graphs)} NPU subgraphs ran on Qualcomm's x86 emulator, and none on an NPU"
    return replace(split, parts=parts, scope=scope, fixed_chunk=True)


TARGET = Target(
    name="qnn",
    devices="Snapdragon NPUs, and the Kotlin library",
    file=".onnx",
    cells=[
        *cells("emulated", text=("w8a16", "w8a8", "w4a16")),
        *(Capability("classification", quant, "emulated") for quant in ("w8a8", "w8a16")),
    ],
    text=DecoderBackend(
        _compile,
        cpu.check_model,
        defaults=npu.DEFAULTS,
        states=npu.STATES,
        tokens_to_verify=lambda parameters: _EMULATED_TOKENS,
    ),
    graphs=BACKEND,
    runtimes=("onnxruntime", "onnxruntime-qnn"),
    modules=("onnxruntime_qnn",),
    emulator=toolchain.emulated,
    choices={"soc": tuple(SOCS)},
)
