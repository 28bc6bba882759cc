"""A graph's conversion: read, simplify, calibrate, repair, compile, verify."""

import warnings
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from edgekit._bundle.manifest import Layer, Manifest, Part, Step, Verification
from edgekit._engines.graph import open_graph
from edgekit._errors import InputError
from edgekit._host import default_threads
from edgekit._progress import report
from edgekit._vision.array_files import write_arrays
from edgekit_converters.gate import BLAMED, judged
from edgekit_converters.graphs import describe
from edgekit_converters.graphs.backend import ports, save_graph
from edgekit_converters.graphs.bars import Bars, bars_for
from edgekit_converters.graphs.distance import Distance
from edgekit_converters.graphs.float_graph import simplified, stored_source
from edgekit_converters.graphs.half import half_scheme
from edgekit_converters.graphs.placement import FLOAT_BITS
from edgekit_converters.graphs.repair import Repair, rank, repair
from edgekit_converters.graphs.samples import Feeder, Stored, gather
from edgekit_converters.graphs.scheme import Job, Scheme
from edgekit_converters.graphs.static import static_scheme
from edgekit_converters.graphs.timing import speedup
from edgekit_converters.graphs.weight_only import weight_only_scheme
from edgekit_converters.graphs.workbench import Run, Workbench
from edgekit_converters.output import Workspace
from edgekit_converters.recipe import TEXT_KEYS, Recipe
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
        wanted = recipe.quant or ("w8a8" if recipe.calibration else None)
        quant = target.cell("classification", wanted).quant
        assert target.graphs is not None
        if quant not in target.graphs.activation_bits:
            recipe.warn_of({"equalise", "calibration_samples"}, quant)
        if recipe.calibration or recipe.random_weights:
            return quant
        if target.graphs.integer_only:
            raise InputError(f"The {target.name} target needs --calibration: a folder of photos.")
        if quant == "w8a8" or recipe.quant is None:
            warnings.warn(
                "Without --calibration there are no ranges for w8a8, so this is w8: a quarter of "
                "the size, at the speed of float.",
                stacklevel=2,
            )
            return "w8"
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

    def build(self, work: Workspace) -> Manifest:
        recipe, backend, bench = self._recipe, self._backend, Workbench(work.scratch)
        source = stored_source(self._source.export(), bench)
        feeder = Feeder(ports(source.graph.inputs, "input"), self._source.preprocess)
        model = simplified(source, next(feeder.made_up_samples(0, 1)), bench)
        task, classes = describe.task_and_classes(model.graph, self._source, self._labels)
        method = self._target.cell(task, self._quant).method
        if task == "segmentation" and feeder.recipe:
            feeder = replace(feeder, recipe=describe.uncropped(feeder.recipe))
        bars = bars_for(self._quant, recipe, has_classes=classes is not None)

        most = recipe.calibration_samples
        samples = gather(feeder, recipe.calibration, recipe.verify_data, most, bench)
        job = Job(model, classes, samples, bench, backend.integer_only, recipe.equalise)
        scheme = self._scheme(job)
        share = 0 if recipe.random_weights else recipe.max_wide_share
        repaired = repair(job, scheme, bars.aim, share)
        final = scheme.write(repaired.bits)
        part = backend.compile(final, recipe, work)

        probe = feeder.made_up(_PROBE_SEED)
        taken = samples.verification.first(
            max(_FEWEST_VERIFIED, int(min(backend.macs_to_verify / job.macs, 1e9)))
        )
        taken.append(feeder.sample(probe))
        distance, last = self._compare(work, part, taken, bench.open(source), job)
        result = _verdict(distance, bars, method=method, data=samples.verified_on)
        result = self._explained(result, job, scheme, repaired)
        if self._quant in ("w8a8", "f16") and part.processor == "cpu":
            result = self._timed(result, job, part, work)
        if scheme.factors:
            write_arrays(work.bundle / _EQUALISATION, scheme.factors)
        settled = {"quant": self._quant, "equalise": scheme.equalised, **vars(bars)}
        return Manifest.model_construct(
            requires=["single-graph"],
            task=task,
            target=self._target.name,
            quant=self._quant,
            files={},
            parts=[part],
            plans={"run": [Step(name=part.name, part=part.name)]},
            preprocess=feeder.recipe,
            classes=classes,
            source=self._source.origin,
            recipe=recipe.model_copy(update=settled).recorded(TEXT_KEYS | {"labels"}),
            layers=_records(job, scheme, repaired, final),
            verification=result,
            probe=describe.write_probe(work.bundle, probe, *last),
            equalisation=_EQUALISATION if scheme.factors else None,
            tools={},
        )

    def _scheme(self, job: Job) -> Scheme:
        if self._quant == "f32":
            return Scheme(lambda _: job.model, FLOAT_BITS, FLOAT_BITS)
        if not job.layers:
            raise InputError("This model has no float32 Conv, Gemm or MatMul. Use --quant f32.")
        if widths := self._backend.activation_bits.get(self._quant):
            return static_scheme(job, *widths)
        return half_scheme(job) if self._quant == "f16" else weight_only_scheme(job)

    def _compare(
        self, work: Workspace, part: Part, samples: Stored, truth_of: Run, job: Job
    ) -> tuple[Distance, tuple[Any, Any]]:
        """The last sample is the probe. It does not count, and both results for it are returned."""
        distance, outputs = Distance(job.classes), self._backend.execute(work, part, samples)
        for done, (sample, ours) in enumerate(zip(samples, outputs, strict=True), 1):
            truth = truth_of(sample)
            if done < len(samples):
                distance.add(ours, truth)
            report("Verifying", done, len(samples))
        return distance, (truth, ours)

    def _explained(
        self, result: Verification, job: Job, scheme: Scheme, repaired: Repair
    ) -> Verification:
        harms = repaired.harms
        if result.status == "failed" and not harms and scheme.narrow < FLOAT_BITS:
            harms = rank(job, scheme)
        if result.status == "failed":
            harms = [harm for harm in harms if repaired.bits[harm.name] == scheme.narrow]
        notes = [self._backend.scope, scheme.scope]
        if wide := [name for name, bits in repaired.bits.items() if bits != scheme.narrow]:
            share = sum(job.layers[name].macs for name in wide) / job.macs
            notes.append(
                f"{len(wide)} of {len(job.layers)} layers, with {share:.1%} of the arithmetic, "
                f"were kept at {scheme.wide} bits"
            )
        scope = "; ".join(filter(None, notes)) or None
        return result.model_copy(update={"worst_layers": harms[:BLAMED], "scope": scope})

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
                "the speed. Measure both on the device. w8 is as small, and as fast as float.",
                stacklevel=2,
            )
        return result.model_copy(update={"speedup": ratio})


def _verdict(distance: Distance, bars: Bars, **how: Any) -> Verification:
    figures = {"status": "failed", "samples": distance.samples, **distance.figures, **vars(bars)}
    return judged(Verification.model_validate(figures | how))


def _records(job: Job, scheme: Scheme, repaired: Repair, final: ir.Model) -> list[Layer]:
    halves = {n.name for n in final.graph if n.outputs[0].dtype == ir.DataType.FLOAT16}
    records = []
    for name, layer in job.layers.items():
        bits = repaired.bits[name]
        if scheme.static and bits < FLOAT_BITS:
            widths = {"bits": 8, "activation_bits": bits}
        else:
            widths = {"bits": FLOAT_BITS if bits == 16 and name not in halves else bits}
        records.append(layer.record().model_copy(update=widths))
    return records
