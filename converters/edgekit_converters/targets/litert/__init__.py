"""A ``.tflite`` file, from Google's ``litert-torch``."""

from pathlib import Path
from typing import Any

from edgekit._bundle.manifest import Part
from edgekit._output.bundles import Workspace
from edgekit_converters import contained
from edgekit_converters.graphs import backend, placement
from edgekit_converters.graphs.backend import GraphBackend, Quantized, native_part
from edgekit_converters.graphs.operands import TRANSLATED
from edgekit_converters.graphs.passes.fillings import with_fillings_added
from edgekit_converters.graphs.scheme import half_elsewhere
from edgekit_converters.recipe import Recipe
from edgekit_converters.targets import Compiled, Target, TextBackend, cells
from edgekit_converters.targets.litert.sixteen_bits import disguised
from edgekit_converters.targets.stateful import stateful_decoder
from edgekit_converters.text.schemes import PORTABLE_SCHEMES, Job
from edgekit_converters.text.sensitivity import Scheme
from edgekit_converters.text.stored_model import StoredModel

TOOLCHAIN, FILE = "LiteRT", "model.tflite"


def _lowered(function: str, *arguments: Any) -> dict[str, Any]:
    placed: dict[str, Any] = contained.call(
        TOOLCHAIN, f"{__name__}.lowering:{function}", *arguments
    )
    fixed = {"runtime": "litert", "min_runtime_version": "2.3", "processor": "cpu", "files": [FILE]}
    return fixed | placed


def compile_graph(made: Quantized, recipe: Recipe, work: Workspace) -> Part:
    model = made.job.model if made.matrices else made.model
    model, wide_scales = disguised(with_fillings_added(model) if recipe.quant == "w8a8" else model)
    fields = _lowered(
        "lower_graph",
        made.job.bench.save(model),
        made.matrices,
        wide_scales,
        recipe.quant,
        not made.job.style.has_floats,
        work.bundle / FILE,
    )
    return native_part(made.job.model, **fields)


def _compile_text(job: Job, scheme: Scheme, folder: Path) -> Compiled:
    model = StoredModel.of(job.model, scheme)
    fields = _lowered("lower_decoder", model, job.settings, folder / FILE)
    return stateful_decoder(model.spec, model.records, fixed_context=True, **fields)


TARGET = Target(
    name="litert",
    devices="Android phones and Linux boards",
    file=".tflite",
    cells=cells(
        "executed", text=("w8a8", "w4", "w8", "f16", "f32"), graphs=("w8", "w8a8", "f16", "f32")
    ),
    text=TextBackend(_compile_text, schemes=PORTABLE_SCHEMES, idle={"block_size"}),
    graphs=GraphBackend(
        {"w8a8": (8, 32)},
        placement.XNNPACK,
        compile_graph,
        TRANSLATED,
        {**backend.SCHEMES, "f16": half_elsewhere},
    ),
    runtimes=("litert",),
    modules=("ai_edge_litert", "litert_torch"),
    toolchain=TOOLCHAIN,
)
