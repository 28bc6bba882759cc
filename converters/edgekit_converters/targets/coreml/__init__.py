"""An ``.mlpackage``, built with ``coremltools``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from edgekit._bundle.manifest import Part
from edgekit._output.bundles import Workspace
from edgekit_converters import contained
from edgekit_converters.graphs import backend, placement
from edgekit_converters.graphs.backend import GraphBackend, Quantized, native_part
from edgekit_converters.graphs.half import fitting_nodes
from edgekit_converters.graphs.operands import TRANSLATED
from edgekit_converters.graphs.scheme import half_elsewhere
from edgekit_converters.recipe import Recipe
from edgekit_converters.targets import Compiled, Target, TextBackend, cells
from edgekit_converters.targets.stateful import stateful_decoder
from edgekit_converters.text.schemes import PORTABLE_SCHEMES, Job
from edgekit_converters.text.sensitivity import Scheme
from edgekit_converters.text.stored_model import StoredModel

_TOOLCHAIN, _PACKAGE = "coremltools", "model.mlpackage"
# The Neural Engine has only float16, so all that fits goes into it. A power can overflow unseen.
_MAY_BE_HALF = TRANSLATED - {"Pow", "Div"}


def _built(function: str, folder: Path, *arguments: Any) -> dict[str, Any]:
    fields = contained.call(_TOOLCHAIN, f"{__name__}.{function}", folder / _PACKAGE, *arguments)
    files = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
    files.sort(key=lambda name: not name.endswith("Manifest.json"))
    # Of the model format, as iOS 18 and macOS 15 read it.
    fixed = {"runtime": "coreml", "min_runtime_version": "9", "processor": "auto", "files": files}
    return {**fixed, **fields}


def _compile_graph(made: Quantized, recipe: Recipe, work: Workspace) -> Part:
    job = made.job
    halves = fitting_nodes(job, _MAY_BE_HALF)
    fields = _built("graph:build", work.bundle, job.bench.save(job.model), made.matrices, halves)
    return native_part(job.model, **fields)


def _compile_text(job: Job, scheme: Scheme, folder: Path) -> Compiled:
    model = StoredModel.of(job.model, scheme)
    fields = _built("decoder:build", folder, model, job.settings)
    compiled = stateful_decoder(model.spec, model.records, fixed_context=True, **fields)
    return replace(compiled, kv_dtype="float16")


TARGET = Target(
    name="coreml",
    devices="iPhones, iPads and Macs",
    file=".mlpackage",
    cells=cells("simulated", text=("w8", "w4", "f16"), graphs=("f16", "w8", "w4")),
    text=TextBackend(_compile_text, schemes=PORTABLE_SCHEMES, idle={"block_size"}),
    graphs=GraphBackend(
        style=placement.XNNPACK,
        compile=_compile_graph,
        operators=TRANSLATED,
        schemes={**backend.SCHEMES, "f16": half_elsewhere},
    ),
    runtimes=("coreml",),
    modules=("coremltools", "torch"),
    toolchain=_TOOLCHAIN,
)
