"""A graph's conversion: read, simplify, calibrate, repair, compile, verify."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import onnx_ir as ir

from edgekit._bundle.manifest import Layer, Manifest, Part, Step, Verification
from edgekit._engines.graph import open_graph
from edgekit._errors import InputError
from edgekit._host import default_threads
from edgekit._output.bundles import Workspace
from edgekit._progress import report
from edgekit._vision.array_files import write_arrays
from edgekit_converters.cache import Cache
from edgekit_converters.gate import BLAMED, judged
from edgekit_converters.graphs import describe, nodes
from edgekit_converters.graphs.backend import Quantized, ports, save_graph
from edgekit_converters.graphs.bars import Bars, bars_for
from edgekit_converters.graphs.distance import Distance
from edgekit_converters.graphs.float_graph import shared_source, simplified
from edgekit_converters.graphs.meaning import find_meaning
from edgekit_converters.graphs.placement import FLOAT_BITS
from edgekit_converters.graphs.repair import Repair, rank, repair
from edgekit_converters.graphs.samples import Feeder, Sample, Stored, gather
from edgekit_converters.graphs.scheme import Job, Scheme
from edgekit_converters.graphs.static import static_scheme
from edgekit_converters.graphs.timing import speedup
from edgekit_converters.graphs.workbench import Run, Workbench
from edgekit_converters.quantizers.formats import BlockMatrix
from edgekit_converters.recipe import TEXT_KEYS, Recipe
from edgekit_converters.rehearsal import outputs_of, rehearse
from edgekit_converters.targets import Target
from edgekit_zoo.graphs.labels import read_labels
from edgekit_zoo.graphs.onnx_file import parse_shapes
from edgekit_zoo.graphs.preprocessing import read_stated
from edgekit_zoo.graphs.readers import open_graph_source
from edgekit_zoo.graphs.source import Wishes

_EQUALISATION = "equalisation.npz"
_PROBE_SEED = 40_000
_FEWEST_VERIFIED = 8
_CLEARLY_SLOWER = 0.97


class GraphConversion:
    @staticmethod
    def choose_quant(recipe: Recipe, target: Target) -> str:
        recipe.refuse(TEXT_KEYS, "a vision model or an ONNX file")
        if recipe.task == "text":
            raise InputError("This is a vision model or an ONNX file, so its task is not text.")
        static = "w8a8" in target.quants("classification")
        wanted = recipe.quant or ("w8a8" if recipe.calibration and static else None)
        quant = target.cell("classification", wanted).quant
        assert target.graphs is not None
        has_samples = recipe.calibration or recipe.random_weights
        if wanted is None and target.graphs.style.native and not has_samples:
            quant = "w8"
        if quant not in target.graphs.activation_bits:
            recipe.warn_of(
                {"equalise"} if quant == "w4" else {"equalise", "calibration_samples"}, quant
            )
        needs_samples = quant == "w4" or quant in target.graphs.activation_bits
        if needs_samples and not has_samples:
            raise InputError(
                f"In {quant}, the {target.name} target needs --calibration: a folder of photos."
            )
        return quant

    def __init__(
        self, source: Any, base: str | None, recipe: Recipe, quant: str, target: Target
    ) -> None:
        if base:
            raise InputError("--base has no meaning for a vision model or an ONNX file.")
        assert target.graphs is not None
        self._recipe, self._quant, self._target, self._backend = (
            recipe,
            quant,
            target,
            target.graphs,
        )
        self._labels = None if recipe.labels is None else read_labels(recipe.labels)
        shape = parse_shapes(recipe.shape) if isinstance(recipe.shape, str) else recipe.shape
        shapes = {"": shape} if isinstance(shape, list) else shape or {}
        wishes = Wishes(recipe.arch, recipe.random_weights, read_stated(recipe.preprocess), shapes)
        self._source = open_graph_source(source, wishes)
        if self._source.preprocess:  # A folder without pictures is found before the export.
            for path in filter(None, (recipe.calibration, recipe.verify_data)):
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    list(Feeder([], self._source.preprocess).read(path, 1))

    def build(self, work: Workspace, cache: Cache) -> Manifest:
        recipe, backend, bench = self._recipe, self._backend, Workbench(work.scratch)
        source = shared_source(self._source, recipe, bench, cache)
        feeder = Feeder(ports(source.graph.inputs, "input"), self._source.preprocess)
        model = simplified(source, next(feeder.made_up_samples(0, 1)), bench)
        meaning = find_meaning(bench.open(source), feeder, self._source, self._labels, recipe)
        task, classes = meaning.task, meaning.classes
        declared = self._target.cell(task, self._quant).method
        self._check_operators(model)
        if task == "segmentation" and feeder.recipe:
            feeder = replace(feeder, recipe=describe.uncropped(feeder.recipe))
        bars = bars_for(self._quant, recipe, has_classes=classes is not None)

        most = recipe.calibration_samples
        samples = gather(feeder, recipe.calibration, recipe.verify_data, most, bench)
        job = Job(model, classes, samples, bench, backend.style, recipe.equalise)
        scheme = self._scheme(job)
        share = 0 if recipe.random_weights else recipe.max_wide_share
        repaired = repair(job, scheme, bars.aim, share)
        final = scheme.write(repaired.bits)
        matrices = {
            n: scheme.matrices[n, b] for n, b in repaired.bits.items() if (n, b) in scheme.matrices
        }
        settled = {"quant": self._quant, "equalise": scheme.equalised, **vars(bars)}
        recipe = recipe.model_copy(update=settled)
        part = backend.compile(Quantized(final, job, matrices), recipe, work)
        here = rehearse(self._target.toolchain, [part], declared)

        probe = feeder.made_up(_PROBE_SEED)
        taken = samples.verification.first(
            max(_FEWEST_VERIFIED, int(min(backend.macs_to_verify / job.macs, 1e9)))
        )
        taken.append(feeder.sample(probe))
        execute = backend.execute or partial(here.stream, outputs_of)
        outputs = execute(work.bundle, here.parts[0], taken)
        distance, last = _compare(outputs, taken, bench.open(source), job)
        how = {"method": here.method, "scope": backend.scope or here.scope}
        result = _explained(
            _verdict(distance, bars, data=samples.verified_on, **how), job, scheme, repaired
        )
        if self._quant in ("w8a8", "f16") and part.runtime == "onnxruntime":
            result = self._timed(result, job, part, work)
        if scheme.factors:
            write_arrays(work.bundle / _EQUALISATION, scheme.factors)
        return Manifest.model_construct(
            requires=["single-graph"],
            task=task,
            target=self._target.name,
            quant=self._quant,
            files={},
            parts=here.recorded(work.bundle, [part]),
            plans={"run": [Step(name=part.name, part=part.name)]},
            preprocess=feeder.recipe,
            classes=classes,
            source=self._source.origin,
            recipe=recipe.recorded(TEXT_KEYS | {"labels"}),
            layers=_records(job, scheme, repaired, final, matrices),
            verification=result,
            probe=describe.write_probe(work.bundle, probe, *last),
            equalisation=_EQUALISATION if scheme.factors else None,
            tools={},
        )

    def _check_operators(self, model: ir.Model) -> None:
        known = self._backend.operators
        if known is None:
            return
        strange = {nodes.kind(node) for node in model.graph} - known
        strange |= {
            f"the input {v.name}, which is not float32"
            for v in model.graph.inputs
            if not nodes.is_float(v)
        }
        if strange:
            raise InputError(
                f"The {self._target.name} target cannot translate {', '.join(sorted(strange))}. "
                "The cpu, cuda and webgpu targets take every operator."
            )

    def _scheme(self, job: Job) -> Scheme:
        if not job.layers and self._quant != "f32":
            raise InputError("This model has no float32 Conv, Gemm or MatMul. Use --quant f32.")
        if widths := self._backend.activation_bits.get(self._quant):
            return static_scheme(job, *widths)
        return self._backend.schemes[self._quant](job)

    def _timed(self, result: Verification, job: Job, part: Part, work: Workspace) -> Verification:
        (folder := work.scratch / "float").mkdir()
        ours, floats = (
            open_graph(*place, threads=default_threads()).compute
            for place in ((work.bundle, part), (folder, save_graph(job.model, folder)))
        )
        ratio = speedup(ours, floats, next(iter(job.samples.verification)))
        if ratio < _CLEARLY_SLOWER:
            warnings.warn(
                f"On this machine {self._quant} is slower than float: it runs at {ratio:.2f} times "
                "the speed. Measure both on the device.",
                stacklevel=2,
            )
        return result.model_copy(update={"speedup": ratio})


def _compare(
    outputs: Iterator[Sample], samples: Stored, truth_of: Run, job: Job
) -> tuple[Distance, tuple[Any, Any]]:
    """The last sample is the probe. It does not count, and both results for it are returned."""
    distance = Distance(job.classes)
    for done, (sample, ours) in enumerate(zip(samples, outputs, strict=True), 1):
        truth = truth_of(sample)
        if done < len(samples):
            distance.add(ours, truth)
        report("Verifying", done, len(samples))
    return distance, (truth, ours)


def _explained(result: Verification, job: Job, scheme: Scheme, repaired: Repair) -> Verification:
    harms = repaired.harms
    if result.status == "failed" and not harms and scheme.narrow < FLOAT_BITS:
        harms = rank(job, scheme)
    if result.status == "failed":
        harms = [h for h in harms if repaired.bits[h.name] == scheme.narrow and h.error != 0]
    notes = [result.scope, scheme.scope]
    if wide := [name for name, bits in repaired.bits.items() if bits != scheme.narrow]:
        share = sum(job.layers[name].macs for name in wide) / job.macs
        notes.append(
            f"{len(wide)} of {len(job.layers)} layers, with {share:.1%} of the arithmetic, "
            f"were kept at {scheme.wide} bits"
        )
    scope = "; ".join(filter(None, notes)) or None
    return result.model_copy(update={"worst_layers": harms[:BLAMED], "scope": scope})


def _verdict(distance: Distance, bars: Bars, **how: Any) -> Verification:
    figures = {"status": "failed", "samples": distance.samples, **distance.figures, **vars(bars)}
    return judged(Verification.model_validate(figures | how))


def _records(
    job: Job, scheme: Scheme, repaired: Repair, final: ir.Model, matrices: Mapping[str, BlockMatrix]
) -> list[Layer]:
    halves = {n.name for n in final.graph if n.outputs[0].dtype == ir.DataType.FLOAT16}
    records = []
    for name, layer in job.layers.items():
        bits = repaired.bits[name]
        if scheme.static and bits < FLOAT_BITS:
            widths = {"bits": 8, "activation_bits": bits}
        elif name in matrices:
            widths = matrices[name].record(name).model_dump(include={"bits", "block_size"})
        else:
            stays_float = bits == 16 and final is not job.model and name not in halves
            widths = {"bits": FLOAT_BITS if stays_float else bits}
        records.append(layer.record().model_copy(update=widths))
    return records
