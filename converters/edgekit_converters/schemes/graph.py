"""What a quantization of a graph takes and gives."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property

import onnx_ir as ir

from edgekit.bundle.verification import Harm
from edgekit.bundle.vision import Meaning
from edgekit.common.arrays import Array
from edgekit_converters.calibration.samples import Sample, Samples, SampleSet
from edgekit_converters.models.formats import BlockMatrix
from edgekit_converters.models.graph_layers import GraphLayer, find_layers
from edgekit_converters.models.placement import FLOAT_BITS
from edgekit_converters.models.workbench import Run, Workbench
from edgekit_converters.schemes.costs import CostModel
from edgekit_converters.schemes.qdq import QdqWriter
from edgekit_converters.tasks import GraphTask
from edgekit_converters.tasks.scoring.distance import Distance


@dataclass(frozen=True)
class GraphConversion:
    """Holds all that a scheme needs to quantize a graph."""

    model: ir.Model
    task: GraphTask
    meaning: Meaning
    samples: Samples
    bench: Workbench
    #: The target's way of writing an integer graph.
    writer: type[QdqWriter]
    equalise: bool | None
    #: The layers that the recipe keeps in float.
    asked_float: Set[str] = frozenset()

    @cached_property
    def layers(self) -> dict[str, GraphLayer]:
        return {layer.name: layer for layer in find_layers(self.model.graph)}

    @cached_property
    def macs(self) -> int:
        return max(sum(layer.macs for layer in self.layers.values()), 1)

    @cached_property
    def _truths(self) -> SampleSet:
        return self.outputs_for(self.samples.tuning)

    def outputs_for(self, samples: SampleSet) -> SampleSet:
        """Returns the float model's outputs."""
        return SampleSet(self.bench, map(self.bench.open(self.model), samples))

    def distance(self, candidate: ir.Model | Run, most: int | None = None) -> Distance:
        """Measures a candidate's distance from the float model, on the samples for tuning."""
        truths = self._truths
        run = (
            self.writer.simulate(self.bench, candidate)
            if isinstance(candidate, ir.Model)
            else candidate
        )
        outputs = map(run, self.samples.tuning.first(most))
        return self.distance_of(outputs, truths)

    def distance_of(self, outputs: Iterable[Sample], truths: SampleSet) -> Distance:
        """Measures any outputs against the float model's, in the way of the task."""
        return self.task.distance(self.meaning).add_all(outputs, truths)


@dataclass(frozen=True)
class GraphScheme:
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
    #: These narrow layers among floats, if ``write`` would not round all of their nodes there.
    write_only: Callable[[Set[str]], ir.Model] | None = None
    #: What widening costs, if its runtime has other kernels for each width.
    costs: CostModel | None = None
    #: If it added nodes for the sake of narrow layers: itself without those of the named layers.
    leaner: "Callable[[Set[str]], GraphScheme] | None" = None
    #: The layers that stay float whatever their error.
    kept_float: Set[str] = frozenset()
    #: Whether narrow layers round their activations as they run, each pixel by itself.
    rounds_pixels: bool = False
    #: If the widths show only in the compiled file: compiles the model with some, and opens it.
    opener: Callable[[Mapping[str, int]], Run] | None = None

    def candidate(self, bits: Mapping[str, int]) -> ir.Model | Run:
        return (self.opener or self.write)(bits)


@dataclass(frozen=True)
class QuantizedGraph:
    """A graph with the width of each layer decided, ready for a target to compile."""

    job: GraphConversion
    scheme: GraphScheme
    #: The width of each layer.
    bits: dict[str, int]
    #: What each layer does to the output when it alone is narrow. Empty if nothing needed repair.
    harms: list[Harm]

    @cached_property
    def model(self) -> ir.Model:
        return self.scheme.write(self.bits)

    @property
    def matrices(self) -> dict[str, BlockMatrix]:
        """Each layer's matrix, if only weights are quantized."""
        stored = self.scheme.matrices
        return {key[0]: stored[key] for key in self.bits.items() if key in stored}


def float_scheme(job: GraphConversion) -> GraphScheme:
    return GraphScheme(lambda _: job.model, FLOAT_BITS, FLOAT_BITS)


def half_elsewhere(job: GraphConversion) -> GraphScheme:
    """Leaves the graph in float32, for a toolchain that converts it to float16 itself."""
    return GraphScheme(lambda _: job.model, 16, 16)
