"""The float tensors of a classifier, a segmenter or a plain graph."""

from pathlib import Path

import numpy as np

from edgekit._bundle.folder import Bundle
from edgekit._errors import BundleError, InputError
from edgekit._load import graph_model
from edgekit._progress import track
from edgekit._vision.array_files import read_arrays
from edgekit_converters.diff.comparison import Comparison, LayerError
from edgekit_converters.graphs.float_graph import simplified
from edgekit_converters.graphs.placement import rectified_addends
from edgekit_converters.graphs.recorded_source import recorded_source
from edgekit_converters.graphs.samples import Feeder
from edgekit_converters.graphs.workbench import Workbench

_FIRST_SEED = 50_000


def graph_errors(
    bundle: Bundle, data: Path | None, source: str | None, count: int, scratch: Path
) -> list[LayerError]:
    manifest, bench = bundle.manifest, Workbench(scratch)
    comparison = Comparison(bundle.folder, manifest.parts[0], manifest.layers, scratch)
    feeder = Feeder(manifest.parts[0].inputs, manifest.preprocess)
    if data is None:
        samples = list(feeder.made_up_samples(_FIRST_SEED, count))
    else:
        samples = list(map(feeder.sample, feeder.read(data, count)))
    factors = read_arrays(bundle.folder / manifest.equalisation) if manifest.equalisation else {}
    if not isinstance(factors, dict):
        raise BundleError(f"{manifest.equalisation} does not hold named arrays.")

    stored = recorded_source(bundle, graph_model(bundle, None), source, bench)
    plain = simplified(stored, samples[0], bench)
    names = [name for layer in manifest.layers for name in (*layer.inputs, *layer.outputs)]
    if set(names) - {v.name for node in plain.graph for v in (*node.inputs, *node.outputs) if v}:
        raise InputError(
            "The installed libraries name this model's tensors differently from those that made "
            "the bundle. Convert it again."
        )
    addends = rectified_addends(v for node in plain.graph for v in node.outputs if v.name in names)
    truths_of = bench.open(plain, watch=[*names, *addends.values()])
    for sample in track(samples, "Comparing"):
        truths = truths_of(sample)
        floors = {name: np.minimum(-truths[other], 0) for name, other in addends.items()}
        comparison.add(sample, truths, factors, floors)
    return comparison.errors()
