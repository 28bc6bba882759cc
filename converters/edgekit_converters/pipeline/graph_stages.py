"""The stages for a model that is one graph: a vision model or an ONNX file."""

from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from edgekit.bundle.manifest import LayerRecord
from edgekit.errors import InputError, without_warnings
from edgekit.files.schema import changed
from edgekit.files.workspace import Workspace
from edgekit.tasks import Bar, Task
from edgekit.vision.array_files import write_arrays
from edgekit_converters.calibration.samples import InputMaker, gather
from edgekit_converters.emitters.onnx.graph_file import ports
from edgekit_converters.models import nodes
from edgekit_converters.models.float_graph import shared_source, simplified
from edgekit_converters.models.workbench import Workbench
from edgekit_converters.pipeline.cache import Cache
from edgekit_converters.pipeline.meaning import find_task
from edgekit_converters.pipeline.stages import Verified
from edgekit_converters.recipe import TEXT_KEYS, Recipe
from edgekit_converters.schemes.graph import GraphConversion, QuantizedGraph, float_scheme
from edgekit_converters.schemes.half import half_scheme
from edgekit_converters.schemes.placement import FLOAT_BITS
from edgekit_converters.schemes.repair import repair
from edgekit_converters.schemes.static import static_scheme
from edgekit_converters.schemes.weight_only import four_bit_scheme, weight_only_scheme
from edgekit_converters.targets import Compiled, Target, plan_of
from edgekit_converters.verification.graph import verify_graph
from edgekit_converters.verification.timing import timed_against_float
from edgekit_converters.verification.verifier import Verifier
from edgekit_zoo.vision.label_files import read_labels
from edgekit_zoo.vision.onnx_file import parse_shapes
from edgekit_zoo.vision.preprocessing import read_preprocess
from edgekit_zoo.vision.readers import open_graph_source
from edgekit_zoo.vision.source import ReadOptions

_SCHEMES = {
    "f32": float_scheme,
    "f16": half_scheme,
    "w8": weight_only_scheme,
    "w4": four_bit_scheme,
}
_EQUALISATION = "equalisation.npz"
#: Random weights magnify rounding. An output that ignores its input has an error of 1.
RANDOM_WEIGHTS_BAR = Bar(max_error=0.8)


@dataclass(frozen=True)
class _Transformed:
    job: GraphConversion
    #: The graph as it was exported, which verification compares with.
    source: ir.Model
    maker: InputMaker
    task: Task
    bar: Bar


_Quantized = tuple[_Transformed, QuantizedGraph]


class GraphStages:
    @staticmethod
    def choose_quant(recipe: Recipe, target: Target) -> str:
        recipe.refuse(TEXT_KEYS, "a vision model or an ONNX file")
        preferred = "w8a8" if recipe.calibration and "w8a8" in target.quants("graph") else None
        quant = target.checked_quant("graph", recipe.quant or preferred)
        assert target.graphs is not None
        is_static = quant in target.graphs.activation_bits
        if not is_static:
            idle = {"equalise"} if quant == "w4" else {"equalise", "calibration_samples"}
            recipe.warn_of(idle, quant)
        if (is_static or quant == "w4") and not (recipe.calibration or recipe.random_weights):
            raise InputError(
                f"In {quant}, the {target.name} target needs `calibration=`: a folder of photos."
            )
        return quant

    def __init__(self, source: Any, base: str | None, recipe: Recipe, target: Target) -> None:
        if base:
            raise InputError("`base=` has no meaning for a vision model or an ONNX file.")
        assert target.graphs is not None and recipe.quant is not None
        self._recipe, self._quant = recipe, recipe.quant
        self._target, self._backend = target, target.graphs
        self._labels = None if recipe.labels is None else read_labels(recipe.labels)
        shape = parse_shapes(recipe.shape) if isinstance(recipe.shape, str) else recipe.shape
        shapes = {"": shape} if isinstance(shape, list) else shape or {}
        pixels = read_preprocess(recipe.preprocess)
        options = ReadOptions(recipe.arch, recipe.random_weights, pixels, shapes)
        self._source = open_graph_source(source, options)
        if self._source.preprocess:  # A folder without pictures is found before the export.
            for path in filter(None, (recipe.calibration, recipe.verify_data)):
                with without_warnings():
                    list(InputMaker([], self._source.preprocess).read(path, 1))

    def transform(self, work: Workspace, cache: Cache) -> _Transformed:
        recipe, bench = self._recipe, Workbench(work.scratch)
        source = shared_source(self._source, recipe, bench, cache)
        maker = InputMaker(ports(source.graph.inputs, "input"), self._source.preprocess)
        model = simplified(source, next(maker.made_up_samples(0, 1)), bench)
        task, classes = find_task(bench.open(source), maker, self._source, self._labels, recipe)
        self._target.checked_quant(task.name, self._quant)
        self._check_operators(model)
        if classes is None:
            recipe.refuse({"max_kl", "min_agreement"}, "a model without classes. Use `max_error=`")
        is_random = recipe.random_weights and self._quant != "f32"
        bar = recipe.bar(RANDOM_WEIGHTS_BAR if is_random else task.bars[self._quant])
        maker = replace(maker, recipe=maker.recipe and task.preprocessing(maker.recipe))
        samples = gather(maker, recipe, bench)
        job = GraphConversion(model, classes, samples, bench, self._backend.writer, recipe.equalise)
        return _Transformed(job, source, maker, task, bar)

    def quantize(self, model: _Transformed) -> _Quantized:
        job, backend, recipe = model.job, self._backend, self._recipe
        if not job.layers and self._quant != "f32":
            raise InputError("This model has no float32 Conv, Gemm or MatMul. Use `quant='f32'`.")
        if widths := backend.activation_bits.get(self._quant):
            scheme = static_scheme(job, *widths)
        else:
            scheme = {**_SCHEMES, **backend.schemes}[self._quant](job)
        wide_share = 0 if recipe.random_weights else recipe.max_wide_share
        return model, repair(job, scheme, model.bar, wide_share)

    def compile(self, model: _Quantized, work: Workspace) -> Compiled:
        _, made = model
        part = self._backend.compile(made, self._recipe, work)
        if made.scheme.factors:
            write_arrays(work.bundle / _EQUALISATION, made.scheme.factors)
        plans = {"run": plan_of(part)}
        return Compiled([part], plans, ["single-graph"], _records(made), self._backend.scope)

    def verify(
        self, model: _Quantized, compiled: Compiled, verifier: Verifier, work: Workspace
    ) -> Verified:
        (given, made), recipe = model, self._recipe
        truth_of = made.job.bench.open(given.source)
        result, probe = verify_graph(made, truth_of, given.maker, given.bar, verifier, work.bundle)
        if self._quant in self._backend.timed:
            speedup = timed_against_float(made, compiled.parts[0], work, self._quant)
            result = changed(result, speedup=speedup)
        recipe = changed(recipe, equalise=made.scheme.equalised, **vars(given.bar))
        return Verified(
            given.task.name,
            self._source.origin,
            recipe.recorded(TEXT_KEYS | {"labels"}),
            result,
            preprocess=given.maker.recipe,
            classes=made.job.classes,
            probe=probe,
            equalisation=_EQUALISATION if made.scheme.factors else None,
        )

    def _check_operators(self, model: ir.Model) -> None:
        known = self._backend.operators
        if known is None:
            return
        strange = {nodes.kind(node) for node in model.graph} - known
        others = (value.name for value in model.graph.inputs if not nodes.is_float(value))
        strange |= {f"the input {name}, which is not float32" for name in others}
        if strange:
            raise InputError(
                f"The {self._target.name} target cannot translate {', '.join(sorted(strange))}. "
                "The cpu, cuda and webgpu targets take every operator."
            )


def _records(made: QuantizedGraph) -> list[LayerRecord]:
    job, matrices, records = made.job, made.matrices, []
    halves = {n.name for n in made.model.graph if n.outputs[0].dtype == ir.DataType.FLOAT16}
    for name, layer in job.layers.items():
        bits = made.bits[name]
        if made.scheme.static and bits < FLOAT_BITS:
            widths = {"bits": 8, "activation_bits": bits}
        elif name in matrices:
            widths = matrices[name].record(name).model_dump(include={"bits", "block_size"})
        else:
            stays_float = bits == 16 and made.model is not job.model and name not in halves
            widths = {"bits": FLOAT_BITS if stays_float else bits}
        records.append(changed(layer.record(), **widths))
    return records
