"""A ``.tflite`` file from Google's ``litert-torch``, or for a language model a ``.litertlm``."""

from pathlib import Path
from typing import Any

from edgekit.bundle.manifest import Part, StockRunner
from edgekit_converters.emitters.onnx.graph_file import native_part
from edgekit_converters.models.operands import (
    PYTORCH_INPUTS,
    PYTORCH_REHEARSAL,
    TRANSLATED_TO_PYTORCH,
)
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_converters.passes.fillings import with_fillings_added
from edgekit_converters.recipe import Recipe
from edgekit_converters.schemes.decoder import DecoderConversion
from edgekit_converters.schemes.graph import QuantizedGraph, half_elsewhere
from edgekit_converters.storage.workspace import Workspace
from edgekit_converters.targets import DecoderBackend, GraphBackend, Target, cells
from edgekit_converters.targets.decoder_traits import FIXED_CONTEXT, PORTABLE_FORMATS, KeptState
from edgekit_converters.targets.litert.prompting import prompting_of
from edgekit_converters.targets.litert.sixteen_bits import disguised
from edgekit_converters.targets.onnx.integer_graphs import XnnpackWriter
from edgekit_converters.targets.stateful import stateful_compiler
from edgekit_converters.toolchains import contained
from edgekit_converters.toolchains.stock_runners import LITERT_LM

TOOLCHAIN, FILE, _CONTAINER = "LiteRT", "model.tflite", "model.litertlm"


def _written(function: str, path: Path, *arguments: Any) -> dict[str, Any]:
    """Returns the fields of the file's part."""
    placed = contained.call(TOOLCHAIN, f"{__name__}.{function}", path, *arguments)
    fixed = {"runtime": "litert", "min_runtime_version": "2.3", "processor": "cpu"}
    return {**fixed, "files": [path.name], **placed}


def compile_graph(
    made: QuantizedGraph, recipe: Recipe, work: Workspace, integer_ports: bool = False
) -> Part:
    model = made.job.model if made.matrices else made.model
    model, wide_scales = disguised(with_fillings_added(model) if recipe.quant == "w8a8" else model)
    graph = made.job.bench.save(model), made.matrices, wide_scales
    fields = _written(
        "lowering:lower_graph", work.bundle / FILE, *graph, recipe.quant, integer_ports
    )
    return native_part(made.job.model, **fields)


def _write_decoder(job: DecoderConversion, model: StoredDecoder, folder: Path) -> dict[str, Any]:
    prompting, scratch = prompting_of(job.checkpoint, job.text), job.scratch.folder / "litert"
    arguments = model, job.settings, prompting, scratch
    return _written("container:write_container", folder / _CONTAINER, *arguments)


TARGET = Target(
    name="litert",
    devices="Android phones and Linux boards",
    file=".tflite or .litertlm",
    cells=cells(
        "executed", text=("w8a8", "w4", "w8", "f16", "f32"), graphs=("w8", "w8a8", "f16", "f32")
    ),
    text=DecoderBackend(
        stateful_compiler(_write_decoder, StockRunner(name=LITERT_LM, loads=_CONTAINER)),
        formats=PORTABLE_FORMATS,
        state=KeptState(kinds={"full", "window"}),
        limits=FIXED_CONTEXT,
    ),
    graphs=GraphBackend(
        compile_graph,
        XnnpackWriter,
        {"w8a8": (8, 32)},
        {"f16": half_elsewhere},
        TRANSLATED_TO_PYTORCH,
        PYTORCH_INPUTS,
        PYTORCH_REHEARSAL,
    ),
    runtimes=("litert",),
    modules=("ai_edge_litert", "litert_lm_builder", "litert_torch"),
    toolchain=TOOLCHAIN,
)
