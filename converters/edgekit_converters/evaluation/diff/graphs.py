"""The float tensors of a model that is one graph."""

from pathlib import Path

import numpy as np

from edgekit.binding.library import RUNTIME
from edgekit.bundle.folder import Bundle
from edgekit.common.progress import track
from edgekit.errors import BundleError, InputError
from edgekit.llm.options import LoadOptions
from edgekit.tasks import task_named
from edgekit.tasks.tensors import fitted_inputs, probe_inputs
from edgekit.vision.array_files import read_arrays
from edgekit_converters.calibration.samples import InputMaker
from edgekit_converters.evaluation.diff.comparison import Comparison
from edgekit_converters.evaluation.diff.errors import LayerError
from edgekit_converters.evaluation.diff.graph_programs import (
    OTHER_LIBRARIES,
    GraphProgramComparison,
)
from edgekit_converters.evaluation.recorded_source import recorded_source
from edgekit_converters.models.placement import rectified_addends
from edgekit_converters.models.workbench import Workbench
from edgekit_converters.passes.float_graph import simplified

_FIRST_SEED = 50_000


def graph_errors(
    bundle: Bundle, data: Path | None, source: str | None, count: int, scratch: Path
) -> list[LayerError]:
    manifest, bench = bundle.manifest, Workbench(scratch)
    if manifest.split:
        raise InputError("diff takes no split model. Convert the model whole, and compare that.")
    on_engine = manifest.parts[0].runtime == RUNTIME
    comparison = (
        None
        if on_engine
        else Comparison(bundle.folder, manifest.parts[0], manifest.layers, scratch)
    )
    model, ports = (
        task_named(manifest.task).load(bundle, 1, LoadOptions()),
        manifest.parts[0].inputs,
    )
    assert manifest.probe is not None
    probe = fitted_inputs(ports, probe_inputs(bundle.folder, manifest.probe, model))
    maker = InputMaker(ports, manifest.preprocess, [probe])
    if data is None:
        samples = list(maker.made_up_samples(_FIRST_SEED, count))
    else:
        samples = list(map(maker.sample, maker.read(data, count)))
    factors = read_arrays(bundle.folder / manifest.equalisation) if manifest.equalisation else {}
    if not isinstance(factors, dict):
        raise BundleError(f"{manifest.equalisation} does not hold named arrays.")

    stored = recorded_source(bundle, model, source, bench)
    plain = simplified(stored, samples[0], bench, collapses=False)
    names = [name for layer in manifest.layers for name in (*layer.inputs, *layer.outputs)]
    if set(names) - {v.name for node in plain.graph for v in (*node.inputs, *node.outputs) if v}:
        raise InputError(OTHER_LIBRARIES)
    if comparison is None:
        program = GraphProgramComparison(bundle, simplified(stored, samples[0], bench), scratch)
        truths_of, shapes = bench.open(plain, watch=names), [x.shape for x in samples[0].values()]
        for sample in track(samples, "Comparing"):
            if [x.shape for x in sample.values()] == shapes:
                program.add(sample, truths_of(sample))
        return program.sums.errors()
    addends = rectified_addends(v for node in plain.graph for v in node.outputs if v.name in names)
    truths_of = bench.open(plain, watch=[*names, *addends.values()])
    for sample in track(samples, "Comparing"):
        truths = truths_of(sample)
        floors = {name: np.minimum(-truths[other], 0) for name, other in addends.items()}
        comparison.add(sample, truths, factors, floors)
    return comparison.sums.errors()
