"""Watching the float graph on samples. What is kept does not grow with their number."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view

from edgekit.common.arrays import Array
from edgekit.common.progress import report
from edgekit.errors import InputError
from edgekit_converters.calibration.samples import Sample, SampleSet
from edgekit_converters.models import nodes
from edgekit_converters.models.graph_layers import GraphLayer
from edgekit_converters.models.workbench import Workbench
from edgekit_converters.quantizers.ranges import Histogram

_ROWS = 24_576  # Of a layer's input, over all samples.
_ROWS_AT_ONCE = 512
_WIDEST_GRAM = 8192
_GRAM_BYTES_AT_ONCE = 700 << 20


class Moments:
    """Gathers the mean and the Gram matrix of the vectors that a layer's weights multiply."""

    def __init__(self, layer: GraphLayer, samples: int, widest: int = _WIDEST_GRAM) -> None:
        self._layer, self._each = layer, math.ceil(_ROWS / samples)
        self._random = np.random.RandomState(0)
        self._waiting: list[Array] = []
        self._sum = np.zeros(layer.groups * layer.shape[1])
        self._gram = np.zeros((_gram_width(layer, widest),) * 2, np.float32)
        self.rows = 0

    def add(self, tensor: Array) -> None:
        self._waiting.append(self._some_rows(tensor))
        if sum(map(len, self._waiting)) >= _ROWS_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            rows, self._waiting = np.concatenate(self._waiting), []
            self.rows += len(rows)
            self._sum += rows.sum(axis=0, dtype=float)
            if self._gram.size:
                self._gram += rows.T @ rows

    def mean_and_gram(self) -> tuple[Array, Array | None]:
        """Returns the mean and the Gram matrix.

        The Gram matrix is centred, since the bias will take up the error's mean.
        """
        self._flush()
        mean = (self._sum / self.rows).astype(np.float32)
        if not self._gram.size:
            return mean, None
        # A little of the mean stays in, or rounding could leave the matrix indefinite.
        return mean, self._gram - np.outer(mean, mean * (0.99 * self.rows))

    def _some_rows(self, tensor: Array) -> Array:
        if self._layer.is_convolution:
            rows = _windows(tensor, self._layer.product)
            places = rows.shape[: tensor.ndim - 1]
        else:
            rows = tensor.reshape(-1, tensor.shape[-1])
            places = rows.shape[:1]
        chosen = self._random.permutation(math.prod(places))[: self._each]
        return rows[np.unravel_index(chosen, places)].reshape(len(chosen), len(self._sum))


class _GroupedMoments(Moments):
    """A grouped convolution needs only a mean, which is that of the windows of its inputs' sum."""

    _total: Array | None = None
    _tensors = 0

    def add(self, tensor: Array) -> None:
        if self._total is not None and self._total.shape == tensor.shape:
            self._total += tensor
        else:
            self._flush()
            self._total = tensor.copy()
        self._tensors += 1

    def _flush(self) -> None:
        if self._total is not None:
            windows = _windows(self._total, self._layer.product)
            places = tuple(range(self._total.ndim - 1))
            self._sum += windows.sum(axis=places, dtype=float).ravel()
            self.rows += self._tensors * math.prod(windows.shape[: len(places)])
            self._total, self._tensors = None, 0


def _gram_width(layer: GraphLayer, widest: int) -> int:
    return layer.shape[1] if layer.groups == 1 and layer.shape[1] <= widest else 0


def _windows(tensor: Array, conv: ir.Node) -> Array:
    """Returns a view: batch, the output's places, channel, and the kernel's places."""
    kernel = nodes.shape_of(conv.inputs[1])[2:]
    rank = len(kernel)
    strides, dilations = (nodes.attribute(conv, k, [1] * rank) for k in ("strides", "dilations"))
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True)]
    same = nodes.attribute(conv, "auto_pad", "").startswith("SAME")
    pads = nodes.attribute(conv, "pads", [span // 2 if same else 0 for span in spans] * 2)
    if any(pads):
        tensor = np.pad(tensor, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    if max(*kernel, *strides) == 1:
        return np.moveaxis(tensor, 1, -1)
    windows = sliding_window_view(tensor, spans, tuple(range(2, 2 + rank)))
    steps = [slice(None, None, step) for step in (1, 1, *strides, *dilations)]
    return np.moveaxis(windows[tuple(steps)], 1, 1 + rank)


def watch(
    model: ir.Model, names: Iterable[str], samples: SampleSet, bench: Workbench, stage: str
) -> Iterator[Sample]:
    run = bench.open(model, watch=names)
    for done, sample in enumerate(samples, 1):
        yield run(sample)
        report(stage, done, len(samples))


def histograms(
    model: ir.Model, names: Iterable[str], samples: SampleSet, bench: Workbench
) -> dict[str, Histogram]:
    found = {name: Histogram() for name in names}
    for seen in watch(model, found, samples, bench, "Measuring ranges"):
        for name, histogram in found.items():
            histogram.add(seen[name])
    return found


class Ranges:
    """Gathers a histogram of each tensor that will get a static scale.

    Values count down to their floor, and as far below zero as their addend could lift them.
    """

    def __init__(
        self, names: Iterable[str], addends: Mapping[str, str], floors: Mapping[str, Array]
    ) -> None:
        self.histograms = {name: Histogram() for name in names}
        self._addends, self._floors = addends, floors
        #: The tensors that ``add`` needs.
        self.watched = [*self.histograms, *addends.values()]

    def add(self, seen: Sample) -> None:
        for name, histogram in self.histograms.items():
            values = seen[name]
            if name in self._addends and values.min(initial=0) < 0:
                values = np.maximum(values, np.minimum(-seen[self._addends[name]], 0))
            if name in self._floors:
                values = np.maximum(values, self._floors[name])
            histogram.add(values)
            if not math.isfinite(histogram.high - histogram.low):
                raise InputError(
                    f"The float model's tensor {name} is not finite, so it has no range."
                )


def moments(
    model: ir.Model,
    layers: Sequence[GraphLayer],
    samples: SampleSet,
    bench: Workbench,
    widest: int = _WIDEST_GRAM,
    ranges: Ranges | None = None,
) -> Iterator[tuple[GraphLayer, Moments]]:
    """Yields each layer with the moments of its inputs.

    A layer with more inputs than ``widest`` gets no Gram matrix. A large model takes several
    passes over the samples, each for some of its layers. The first also fills ``ranges``.
    """
    waiting = list(layers)
    while waiting:
        found: dict[str, Moments] = {}
        batch, size_bytes = [], 0
        while waiting and size_bytes < _GRAM_BYTES_AT_ONCE:
            batch.append(layer := waiting.pop(0))
            if (key := _shared_by(layer)) not in found:
                kind = _GroupedMoments if layer.groups > 1 else Moments
                found[key] = kind(layer, len(samples), widest)
                size_bytes += 4 * (width := _gram_width(layer, widest)) * (width + _ROWS_AT_ONCE)
        inputs = {_shared_by(layer): str(layer.input.name) for layer in batch}
        names = [*inputs.values(), *(ranges.watched if ranges else ())]
        for seen in watch(model, names, samples, bench, "Calibrating weights"):
            if ranges:
                ranges.add(seen)
            for key, name in inputs.items():
                found[key].add(seen[name])
        ranges = None
        for layer in batch:
            yield layer, found[_shared_by(layer)]


def _shared_by(layer: GraphLayer) -> str:
    return layer.name if layer.is_convolution else f"reads {layer.input.name}"
