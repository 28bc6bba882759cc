"""An ``.mlpackage``, built with ``coremltools``."""

from pathlib import Path
from typing import Any

from edgekit.bundle.manifest import Part
from edgekit.files.workspace import Workspace
from edgekit_converters.emitters.onnx.graph_file import native_part
from edgekit_converters.models.operands import TRANSLATED
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_converters.recipe import Recipe
from edgekit_converters.schemes.decoder import DecoderConversion
from edgekit_converters.schemes.graph import QuantizedGraph, half_elsewhere
from edgekit_converters.schemes.half import fitting_nodes
from edgekit_converters.targets import GraphBackend, Target, cells
from edgekit_converters.targets.stateful import stateful_backend
from edgekit_converters.toolchains import contained

_TOOLCHAIN, _PACKAGE = "coremltools", "model.mlpackage"
# The Neural Engine has only float16, so all that fits goes into it. A power can overflow unseen.
_MAY_BE_HALF = TRANSLATED - {"Pow", "Div"}


def _built(function: str, folder: Path, *arguments: Any) -> dict[str, Any]:
    build = f"edgekit_converters.emitters.coreml.{function}"
    fields = contained.call(_TOOLCHAIN, build, folder / _PACKAGE, *arguments)
    files = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
    files.sort(key=lambda name: not name.endswith("Manifest.json"))
    # Of the model format, as iOS 18 and macOS 15 read it.
    fixed = {"runtime": "coreml", "min_runtime_version": "9", "processor": "auto", "files": files}
    return {**fixed, **fields}


def _compile_graph(made: QuantizedGraph, recipe: Recipe, work: Workspace) -> Part:
    job = made.job
    halves = fitting_nodes(job, _MAY_BE_HALF)
    fields = _built("graph:build", work.bundle, job.bench.save(job.model), made.matrices, halves)
    return native_part(job.model, **fields)


def _write_decoder(job: DecoderConversion, model: StoredDecoder, folder: Path) -> dict[str, Any]:
    return _built("decoder:build", folder, model, job.settings)


TARGET = Target(
    name="coreml",
    devices="iPhones, iPads and Macs",
    file=".mlpackage",
    cells=cells("simulated", text=("w8", "w4", "f16"), graphs=("f16", "w8", "w4")),
    text=stateful_backend(
        _write_decoder, states={"full", "window"}, kv_dtype="float16", fixed_context=True
    ),
    graphs=GraphBackend(_compile_graph, schemes={"f16": half_elsewhere}, operators=TRANSLATED),
    runtimes=("coreml",),
    modules=("coremltools", "torch"),
    toolchain=_TOOLCHAIN,
)
