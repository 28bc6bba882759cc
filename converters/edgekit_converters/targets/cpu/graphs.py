"""Models of one graph on edgekit's own engine, which rounds each pixel with a scale of its own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import onnx_ir as ir

from edgekit.binding.library import RUNTIME
from edgekit.binding.program import GRAPH_ARITHMETIC
from edgekit.bundle.manifest import Part
from edgekit.common.host import default_threads
from edgekit.engines.native import NativeEngine
from edgekit.errors import BundleError
from edgekit_converters.emitters import tally
from edgekit_converters.emitters.graphs import NotLowerable
from edgekit_converters.emitters.graphs.lowering import lower
from edgekit_converters.emitters.graphs.matrices import Rounded
from edgekit_converters.emitters.graphs.program import Program, ProgramFile
from edgekit_converters.emitters.onnx.graph_file import PART
from edgekit_converters.emitters.onnx.small_graph import is_right_when_smaller, side_axes
from edgekit_converters.models.onnx_format import ports
from edgekit_converters.models.placement import FLOAT_BITS
from edgekit_converters.models.workbench import Run
from edgekit_converters.recipe import Recipe
from edgekit_converters.schemes.graph import (
    GraphConversion,
    GraphScheme,
    QuantizedGraph,
    float_scheme,
)
from edgekit_converters.storage.workspace import Workspace
from edgekit_converters.targets import GraphBackend
from edgekit_converters.targets.cpu.graph_weights import can_round, round_layers
from edgekit_zoo.vision.open_sizes import open_sizes_of

_FILE = f"{PART}.program"


def _part(model: ir.Model, program: Program, name: str = _FILE) -> Part:
    return Part(
        name=PART,
        runtime=RUNTIME,
        min_runtime_version=str(GRAPH_ARITHMETIC),
        processor="cpu",
        files=[name],
        inputs=ports(model.graph.inputs, "input"),
        outputs=ports(model.graph.outputs, "output", fixed=not open_sizes_of(model.graph)),
        ops=tally(instruction.kind for instruction in program.instructions),
        verification="executed",
    )


def opened(path: Path, model: ir.Model, program: Program) -> Run:
    part = _part(model, program, path.name)
    return NativeEngine(path.parent, part, threads=default_threads()).compute


@dataclass(frozen=True)
class _EngineScheme(GraphScheme):
    rounded: Mapping[str, Rounded] = field(default_factory=dict)


def _narrow(rounded: Mapping[str, Rounded], bits: Mapping[str, int]) -> dict[str, Rounded]:
    return {name: own for name, own in rounded.items() if bits[name] < FLOAT_BITS}


def _scheme(job: GraphConversion, arithmetic: str) -> GraphScheme:
    layers = [layer for layer in job.layers.values() if can_round(layer, arithmetic)]
    rounded, file = round_layers(job, layers, arithmetic), ProgramFile(job.bench.path(".program"))

    def opener(bits: Mapping[str, int]) -> Run:
        """All versions share one file, so each runs only until the next is opened."""
        return opened(file.path, job.model, lower(job.model, file, _narrow(rounded, bits)))

    return _EngineScheme(
        lambda _: job.model,
        8,
        FLOAT_BITS,
        kept_float=job.layers.keys() - rounded.keys(),
        rounds_pixels=arithmetic == "INTEGERS",
        opener=opener,
        rounded=rounded,
    )


def _lack_in(job: GraphConversion) -> str | None:
    path = job.bench.path(".program")
    try:
        run = opened(path, job.model, lower(job.model, ProgramFile(path), {}))
        if open_sizes_of(job.model.graph) and not job.meaning.preprocess:
            by_shape = {
                str([x.shape for x in each.values()]): each for each in job.samples.verification
            }
            list(map(run, by_shape.values()))
    except NotLowerable as lack:
        return str(lack)
    except BundleError as error:
        return f"a way to run this graph ({str(error).rpartition(': ')[2].rstrip('.')})"
    finally:
        path.unlink()
    return None


def _compile(made: QuantizedGraph, recipe: Recipe, work: Workspace) -> Part:
    """A picture model takes smaller pictures too, if it then still computes what its graph does."""
    job, path = made.job, work.bundle / _FILE
    rounded = (
        _narrow(made.scheme.rounded, made.bits) if isinstance(made.scheme, _EngineScheme) else {}
    )

    def compiled(open_axes: Sequence[int]) -> Program:
        return lower(job.model, ProgramFile(path), rounded, open_axes)

    if job.meaning.picture_output:
        with suppress(NotLowerable):
            program = compiled(side_axes(job.meaning))
            if is_right_when_smaller(opened(path, job.model, program), job, job.model):
                return _part(job.model, program).with_settings(open_sides="true")
    return _part(job.model, compiled(()))


GRAPHS = GraphBackend(
    _compile,
    schemes={
        "f32": float_scheme,
        "w8": partial(_scheme, arithmetic="WIDENED"),
        "w8a8": partial(_scheme, arithmetic="INTEGERS"),
    },
    lack_in=_lack_in,
    requires=("engine-graph",),
    open_sizes=True,
    timed={"w8a8"},
)
