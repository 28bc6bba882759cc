"""The stages of ``edgekit split``. They are a graph's own, with a cut after its quantization."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from edgekit.bundle.folder import open_bundle
from edgekit.bundle.manifest import MANIFEST_NAME, Part, Split, Step
from edgekit.bundle.verification import Verification
from edgekit.common.host import default_threads
from edgekit.common.plugins import load_plugin
from edgekit.common.progress import track
from edgekit.errors import InputError, VerificationError
from edgekit.files.schema import changed
from edgekit.files.text import digest_of, sha256_of
from edgekit.split.graph import DEVICE, SERVER, SplitGraph
from edgekit_converters.calibration.samples import Sample
from edgekit_converters.emitters.onnx.graph_file import has_fixed_shapes, save_graph
from edgekit_converters.pipeline.conversion import (
    Conversion,
    check_before_any_download,
    open_cache,
    run_stages,
)
from edgekit_converters.pipeline.graph_stages import (
    GraphStages,
    Quantized,
    Transformed,
    capabilities_for,
    layer_records,
)
from edgekit_converters.pipeline.stages import Verified, write_manifest
from edgekit_converters.recipe import Recipe
from edgekit_converters.schemes.graph import QuantizedGraph
from edgekit_converters.splitting import ranking
from edgekit_converters.splitting.cuts import Cut, Halves, cut_at, cut_named, find_cuts
from edgekit_converters.splitting.ranking import Candidate, Kind, Network, Scorer, Way
from edgekit_converters.storage.cache import Cache
from edgekit_converters.storage.workspace import Workspace, check_replaceable, workspace
from edgekit_converters.targets import Compiled, Target, plan_of
from edgekit_converters.verification.gate import faults
from edgekit_converters.verification.probe import write_probe
from edgekit_converters.verification.verifier import Verifier
from edgekit_zoo.vision.readers import form_of

WHOLE = "whole"

#: BottleFit cuts a ResNet after its second stage, which has this share of the arithmetic.
_BOTTLENECK_SHARE, _NARROWING = 0.45, 16
#: A part that is only timed has no gate of its own. Its probe catches no more than garbage.
_GARBAGE = 0.5


@dataclass(frozen=True)
class SplitOptions:
    network: Network
    #: Gives a bundle's latency on ``device`` or on ``server``.
    latency_ms: Callable[[Path, str], float]
    #: These two narrow the choice.
    cut: str | None = None
    bits: int | None = None
    bottleneck: bool = False
    channels: int | None = None
    steps: int = 600


class SplitStages:
    def __init__(self, source: Any, recipe: Recipe, options: SplitOptions) -> None:
        self.target: Target = load_plugin("target", "cpu")
        if recipe.targets != [self.target.name]:
            raise InputError("Both parts of a split model are for the cpu target.")
        check_before_any_download(recipe, self.target, None)
        if form_of(source, recipe.arch) != "graph":
            raise InputError("Only a vision model can be split, and this is a model of text.")
        if options.bits not in (None, *ranking.DEPTHS):
            raise InputError(f"`bits=` must be {' or '.join(map(str, ranking.DEPTHS))}.")
        if recipe.quant == "f16":
            raise InputError("A split model is in w8a8, w8 or f32, and not in f16.")
        assert self.target.graphs
        # The parts are cut from an ONNX graph, and the tensor that is sent has one shape.
        graphs = replace(self.target.graphs, open_sizes=False, preferred=None)
        fixed = replace(self.target, graphs=graphs)
        recipe = changed(recipe, quant=GraphStages.choose_quant(recipe, fixed))
        self._graph, self._options = GraphStages(source, None, recipe, fixed), options
        self._recipe = recipe
        #: Once they are ranked: all ways, fastest first, and the one that the bundle takes.
        self.ways: list[Way] = []
        self.chosen: Way | None = None
        self.candidates: dict[tuple[Kind, str], Candidate] = {}

    def transform(self, work: Workspace, cache: Cache) -> Transformed:
        given = self._graph.transform(work, cache)
        if given.maker.recipe is None or not has_fixed_shapes(given.job.model):
            raise InputError("A split model must take a picture, and have outputs of fixed shapes.")
        if len(given.job.samples.verification) < 2:
            raise InputError("Ranking and the gate each need pictures. Give more `verify_data=`.")
        self.cuts = find_cuts(given.job.model.graph)
        if not self.cuts:
            raise InputError("Nowhere in this model does one tensor hold all that the rest needs.")
        if self._options.cut is not None:
            self.cuts = [cut_named(self._options.cut, self.cuts)]
        self._narrowed = self._place_of_bottleneck() if self._options.bottleneck else None
        if self._graph.quant == "f32":  # The cut's tensor is still sent as integers.
            return replace(given, bar=self._recipe.bar(given.job.task.bars["w8a8"]))
        return given

    def _place_of_bottleneck(self) -> tuple[Cut, int]:
        """Returns the bottleneck's cut and its channels."""
        if not (maps := [c for c in self.cuts if len(c.shape) == 4 and min(c.shape[2:]) > 1]):
            raise InputError("A bottleneck needs a cut whose tensor is a map of channels.")
        cut = min(maps, key=lambda each: abs(each.device_share - _BOTTLENECK_SHARE))
        width = self._options.channels or max(cut.shape[1] // _NARROWING, 1)
        if width >= cut.shape[1]:
            raise InputError(f"`channels=` must be below the {cut.shape[1]} before {cut.name}.")
        return cut, width

    def quantize(self, model: Transformed) -> Quantized:
        """Half of the pictures that were held out rank the ways, and the gate gets the others."""
        made, options = self._graph.quantize(model)[1], self._options
        for_ranking, for_gate = made.job.samples.verification.halves()
        scorer = Scorer(made.job, for_ranking, model.bar, options.network)
        # The timed parts go to both devices with this as their probe, so it is no photo.
        sample = next(model.maker.made_up_samples(0, 1))
        device_ms, server_ms = (self._timed(made, made.model, sample, x) for x in (DEVICE, SERVER))
        self.ways = scorer.without_a_cut(made.job.bench.open(made.model), (device_ms, server_ms))
        if self._narrowed:
            # This import needs PyTorch.
            from edgekit_converters.splitting.bottleneck import with_bottleneck

            halves = with_bottleneck(made, *self._narrowed, options.steps)
            self._add(made, "bottleneck", self._narrowed[0], halves, scorer, sample)
        for cut in track(self.cuts, "Measuring cuts"):
            self._add(made, "cut", cut, cut_at(made.model, cut), scorer, sample)
        self.ways.sort(key=lambda way: way.total_ms)
        splits = [way for way in self.ways if way.cut and options.bits in (None, way.level)]
        nearest = min(splits, key=lambda way: way.figures["relative_error"] or float("inf"))
        self.chosen = next((way for way in splits if way.passes), nearest)
        samples = replace(made.job.samples, verification=for_gate)
        return model, replace(made, job=replace(made.job, samples=samples))

    def _add(
        self,
        made: QuantizedGraph,
        kind: Kind,
        cut: Cut,
        halves: Halves,
        scorer: Scorer,
        sample: Sample,
    ) -> None:
        job = made.job
        self.candidates[kind, cut.name] = candidate = Candidate.calibrated(halves, job)
        device_ms = self._timed(made, halves.device, sample, DEVICE)
        server_ms = self._timed(made, halves.server, job.bench.open(halves.device)(sample), SERVER)
        self.ways += scorer.across(kind, cut.name, candidate, (device_ms, server_ms))

    def _timed(self, made: QuantizedGraph, model: ir.Model, sample: Sample, end: str) -> float:
        """Makes a bundle of plain tensors from one part, and has it timed at that end."""
        bench = made.job.bench
        # The folder's name stays the same, so that each bundle replaces the last one on a device.
        (folder := bench.folder / f"split-{end}").mkdir()
        part, outputs = _saved(model, folder, end), bench.open(model)(sample)
        probe = changed(write_probe(folder, sample, outputs, outputs), max_error=_GARBAGE)
        nothing = dict.fromkeys(("kl", "top1_agreement", "max_kl", "min_agreement"))
        unverified = Verification(status="passed", method="unverified", data="nothing", **nothing)
        origin = changed(self._graph.origin, random_weights=False)
        write_manifest(
            folder,
            Compiled([part], {"run": plan_of(part)}, ["single-graph"], []),
            Verifier(self.target, [part], "unverified", None),
            Verified("tensors", origin, {"quant": self._graph.quant}, unverified, probe=probe),
        )
        try:
            return self._options.latency_ms(folder, end)
        finally:
            shutil.rmtree(folder)

    @property
    def _candidate(self) -> Candidate:
        assert self.chosen and self.chosen.cut
        return self.candidates[self.chosen.kind, self.chosen.cut]

    def compile(self, model: Quantized, work: Workspace) -> Compiled:
        made, halves = model[1], self._candidate.halves
        parts = [
            _saved(halves.device, work.bundle, DEVICE),
            _saved(halves.server, work.bundle, SERVER),
        ]
        steps = [Step(name=DEVICE, part=DEVICE), Step(name=SERVER, part=SERVER, after=[DEVICE])]
        requires = ["split-graph", *capabilities_for(made)]
        return Compiled(parts, {"run": steps}, requires, layer_records(made))

    def verify(
        self, model: Quantized, compiled: Compiled, verifier: Verifier, work: Workspace
    ) -> Verified:
        """The gate runs the joined model. The bundle offers each depth that passes it."""
        (given, made), way, parts = model, self.chosen, compiled.parts
        assert way and way.cut and way.level
        depths = self._candidate.depths
        hashes = [sha256_of(work.bundle / name) for name in parts[1].files]
        identity = digest_of(*hashes, depths)
        split = Split(
            cut=way.cut, identity=identity, depths=depths, bits=way.level, outputs=parts[1].outputs
        )

        def joined(bits: int) -> SplitGraph:
            return SplitGraph(
                work.bundle, parts, changed(split, bits=bits), threads=default_threads()
            )

        def passes(bits: int) -> bool:
            distance = made.job.distance_of(map(joined(bits).compute, samples), truths)
            return not given.bar.faults(distance.figures)

        samples = made.job.samples.verification
        truths = made.job.outputs_for(samples)
        passed = list(filter(passes, depths))
        finer = [] if self._options.bits else [bits for bits in passed if bits >= way.level]
        bits = min(finer, default=way.level)
        self.chosen = next(
            w for w in self.ways if (w.kind, w.cut, w.level) == (way.kind, way.cut, bits)
        )
        verified = self._graph.verify(model, compiled, verifier, work, joined(bits).compute)
        offered = {each: depth for each, depth in depths.items() if each in (bits, *passed)}
        return replace(verified, split=changed(split, bits=bits, depths=offered), equalisation=None)


def _saved(model: ir.Model, folder: Path, end: str) -> Part:
    """While one part waits for the other, its threads should not spin."""
    return save_graph(model, folder, end).with_settings(threads="shared")


def check_output(output: Path) -> None:
    if (output / MANIFEST_NAME).exists() or output.is_file():
        raise InputError(
            f"{output} is a bundle or a file, and this writes two bundles into a folder."
        )
    for name in (WHOLE, DEVICE):
        check_replaceable(output / name)


def write_bundles(stages: SplitStages, output: Path) -> Conversion:
    """Writes the bundle with both parts, and beside it the one with only the device's.

    A device's bundle works only with its own server's, so both replace earlier ones, or neither.
    """
    with workspace(output / WHOLE) as whole, workspace(output / DEVICE) as device:
        made = _convert(stages, whole.bundle)
        _copy_device_part(whole.bundle, device.bundle)
        whole.publish(device)
    return replace(made, bundle=output / WHOLE)


def _convert(stages: SplitStages, folder: Path) -> Conversion:
    try:
        with open_cache(lasting=True, targets=1) as cache:
            return run_stages(stages, stages.target, folder, cache, keep=False)
    except VerificationError as error:
        raise VerificationError(
            f"The joined model failed verification: {', and '.join(faults(error.verification))}. "
            "Try another `cut=`, more bits or `quant='f32'`, or move the bar.",
            error.verification,
            None,
        ) from error


def _copy_device_part(source: Path, folder: Path) -> None:
    whole = open_bundle(source).manifest
    device, server = whole.parts
    files = {name: entry for name, entry in whole.files.items() if name not in server.files}
    for name in files:
        shutil.copyfile(source / name, folder / name)
    manifest = changed(whole, files=files, parts=[device], plans={"run": plan_of(device)})
    (folder / MANIFEST_NAME).write_text(manifest.model_dump_json(), encoding="utf-8")
