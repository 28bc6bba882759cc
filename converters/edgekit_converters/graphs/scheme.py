"""What a quantization of a graph takes and gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import onnx_ir as ir

from edgekit._arrays import Array
from edgekit._bundle.vision import Classes
from edgekit_converters.graphs.distance import Distance
from edgekit_converters.graphs.layers import GraphLayer, find_layers
from edgekit_converters.graphs.placement import FLOAT_BITS, Style
from edgekit_converters.graphs.samples import Samples, Stored
from edgekit_converters.graphs.workbench import Workbench
from edgekit_converters.quantizers.formats import BlockMatrix


@dataclass(frozen=True)
class Job:
    model: ir.Model
    classes: Classes | None
    samples: Samples
    bench: Workbench
    style: Style
    equalise: bool | None

    @cached_property
    def layers(self) -> dict[str, GraphLayer]:
        return {layer.name: layer for layer in find_layers(self.model.graph)}

    @cached_property
    def macs(self) -> int:
        return max(sum(layer.macs for layer in self.layers.values()), 1)

    @cached_property
    def _truths(self) -> Stored:
        return Stored(self.bench, map(self.bench.open(self.model), self.samples.tuning))

    def distance(self, candidate: ir.Model, most: int | None = None) -> Distance:
        """On the samples for tuning. Another runtime's graph is simulated in floats."""
        truths = self._truths
        run = self.bench.open(candidate, fused=self.style.native)
        outputs = map(run, self.samples.tuning.first(most))
        return Distance(self.classes).add_all(outputs, truths)


@dataclass(frozen=True)
class Scheme:
    #: Takes the width of each layer. 32 bits are always possible, and mean float.
    write: Callable[[Mapping[str, int]], ir.Model]
    narrow: int
    wide: int
    #: Whether the widths are those of activations. The weights then have 8 bits.
    static: bool = False
    equalised: bool = False
    factors: dict[str, Array] = field(default_factory=dict)
    scope: str | None = None
    #: If only weights are quantized, each layer's matrix in each width that it can have.
    matrices: Mapping[tuple[str, int], BlockMatrix] = field(default_factory=dict)
    #: One narrow layer among floats, if ``write`` would not round all of its nodes there.
    write_one: Callable[[str], ir.Model] | None = None


def float_scheme(job: Job) -> Scheme:
    return Scheme(lambda _: job.model, FLOAT_BITS, FLOAT_BITS)


def half_elsewhere(job: Job) -> Scheme:
    """For a toolchain that takes the float graph, and halves it in its own way."""
    return Scheme(lambda _: job.model, 16, 16)
