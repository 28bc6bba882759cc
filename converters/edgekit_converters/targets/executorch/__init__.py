"""A ``.pte`` program, from PyTorch's ExecuTorch."""

from pathlib import Path
from typing import Any

from edgekit.binding.chat import chat_of, stop_ids_of
from edgekit.bundle.manifest import Part, StockRunner
from edgekit_converters.emitters.onnx.graph_file import native_part
from edgekit_converters.models.operands import (
    PYTORCH_INPUTS,
    PYTORCH_REHEARSAL,
    TRANSLATED_TO_PYTORCH,
)
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_converters.recipe import Recipe
from edgekit_converters.schemes.decoder import DecoderConversion
from edgekit_converters.schemes.graph import QuantizedGraph
from edgekit_converters.storage.workspace import Workspace
from edgekit_converters.targets import DecoderBackend, GraphBackend, Target, cells
from edgekit_converters.targets.decoder_traits import FIXED_CONTEXT, PORTABLE_FORMATS
from edgekit_converters.targets.onnx.integer_graphs import XnnpackWriter
from edgekit_converters.targets.stateful import release_of, stateful_compiler
from edgekit_converters.toolchains import contained
from edgekit_converters.toolchains.stock_runners import TEXT_LLM_RUNNER

_TOOLCHAIN = "ExecuTorch"
_PROCESSORS = {"xnnpack": "cpu", "vulkan": "gpu", "coreml": "auto"}


def _lowered(function: str, recipe: Recipe, folder: Path, *arguments: Any) -> dict[str, Any]:
    """Lowers a model, and returns the fields of its part.

    Another delegate's program gets a twin for XNNPACK, which any machine can check.
    """
    delegate = recipe.delegate or "xnnpack"
    files = {delegate: "model.pte"} | ({"xnnpack": "xnnpack.pte"} if delegate != "xnnpack" else {})
    paths = {name: folder / file for name, file in files.items()}
    placed = contained.call(_TOOLCHAIN, f"{__name__}.lowering:{function}", paths, *arguments)
    return {
        "runtime": "executorch",
        "min_runtime_version": release_of("executorch"),
        "processor": _PROCESSORS[delegate],
        "files": list(files.values()),
        "settings": {"delegate": delegate},
        **placed,
    }


def _compile_graph(made: QuantizedGraph, recipe: Recipe, work: Workspace) -> Part:
    graph = made.job.bench.save(made.job.model if made.matrices else made.model)
    fields = _lowered("lower_graph", recipe, work.bundle, graph, made.matrices)
    return native_part(made.job.model, **fields)


def _write_decoder(job: DecoderConversion, model: StoredDecoder, folder: Path) -> dict[str, Any]:
    tokenizer = job.checkpoint.tokenizer
    start_id = next(iter(tokenizer.start_ids()), 0)
    stop_ids = stop_ids_of(job.text, chat_of(job.text, tokenizer))
    fields = _lowered("lower_decoder", job.settings, folder, model, job.text, start_id, stop_ids)
    return fields | {"settings": fields["settings"] | {"signature": "TextLLMRunner"}}


TARGET = Target(
    name="executorch",
    devices="Android and iOS apps built on PyTorch",
    file=".pte",
    cells=cells("executed", text=("w8a8", "w4", "f32"), graphs=("f32", "w8a8", "w4")),
    text=DecoderBackend(
        stateful_compiler(_write_decoder, StockRunner(name=TEXT_LLM_RUNNER, loads="model.pte")),
        formats=PORTABLE_FORMATS,
        limits=FIXED_CONTEXT,
    ),
    graphs=GraphBackend(
        _compile_graph,
        XnnpackWriter,
        {"w8a8": (8, 32)},
        operators=TRANSLATED_TO_PYTORCH,
        input_types=PYTORCH_INPUTS,
        rehearsal=PYTORCH_REHEARSAL,
    ),
    runtimes=("executorch",),
    modules=("executorch", "torch"),
    toolchain=_TOOLCHAIN,
    choices={"delegate": (None, *_PROCESSORS)},
)
