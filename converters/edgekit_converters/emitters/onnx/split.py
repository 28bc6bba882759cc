"""The chunked prefill pass: it cuts a decoder's finished graph at every matrix of its layers.

Each matrix becomes an integer part for the NPU, with a static shape. What lies between two
matrices is copied into a float part for the CPU. So are experts, whose numbers of tokens are not
static. No part depends on a chunk's position, so all chunks share them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from edgekit.bundle.manifest import Part, Step
from edgekit.common.arrays import Array
from edgekit.llm.lanes.lanes import ACTIVATION
from edgekit_converters.emitters.onnx.builder import Builder, noted
from edgekit_converters.emitters.onnx.decoder import activations_of
from edgekit_converters.emitters.onnx.ops import OnnxOps
from edgekit_converters.emitters.onnx.products import Products
from edgekit_converters.models.float_decoder import FloatDecoder
from edgekit_converters.models.formats import Matrix, MatrixScheme, StaticMatrix
from edgekit_zoo.blocks import Linear


@dataclass(frozen=True)
class Integers:
    """Describes how a tensor crosses to or from the NPU: value = (integer - zero) * step."""

    dtype: str
    zero: int
    step: Array  # One value for inputs, and one per channel for outputs.

    def constants(self, graph: Builder) -> tuple[Value, Value]:
        return graph.constant(self.step), graph.constant(self.zero, self.dtype)


class NpuProduct(Protocol):
    """One target's way to multiply by one matrix."""

    @property
    def inputs(self) -> Integers: ...

    @property
    def outputs(self) -> Integers: ...

    def builder(self, name: str) -> Builder: ...

    def multiply(self, graph: Builder, inputs: Value) -> Value: ...

    def save(self, graph: Builder) -> Part: ...


@dataclass(frozen=True)
class _Wire:
    index: int
    dtype: str
    width: int
    writer: str


class _Cutter:
    """Holds the part that is being built, and the plan so far."""

    def __init__(self, whole: Builder, folder: Path) -> None:
        self._whole, self._folder = whole, folder
        self._activations, self._wires = activations_of(whole), 0
        #: Values of the whole graph that an earlier part has passed on.
        self._carried: dict[Value, _Wire] = {}
        self._done: set[ir.Node] = set()
        #: The channels of the values that products have given.
        self.widths: dict[Value, int] = {}
        self.parts: list[Part] = []
        self.steps: list[Step] = []

    def begin(self, name: str, graph: Builder | None = None, tokens: int | str = "tokens") -> None:
        self._name, self._tokens = name, tokens
        self._after: list[str] = []
        self.graph = graph or Builder(name, self._whole.weights)
        self.graph.scope = f"{name}:cut"  # So that new names differ from the copied ones.
        self.graph.min_runtime_version = self._whole.min_runtime_version
        #: For values of the whole graph, those that stand for them in this part.
        self.copies: dict[Value, Value] = {}

    def copied(self, value: Value) -> Value:
        """Copies into this part all that the value needs and no earlier part has passed on."""
        if value in self.copies:
            return self.copies[value]
        if value in self._carried:
            self.copies[value] = self.take(self._carried.pop(value))
        elif value.const_value is not None:
            self.copies[value] = self.graph.initializer(value.const_value)
        elif value.producer() in self._done and value.is_graph_output():  # A borrowed cache.
            port = self._whole.outputs[self._whole.graph.outputs.index(value)]
            self.copies[value] = self.graph.input(port.role, port.dtype, port.shape, port.index)
        elif node := value.producer():
            outputs = self.graph.copy(node, [v and self.copied(v) for v in node.inputs])
            self.copies |= zip(node.outputs, outputs, strict=True)
            self._done.add(node)
        else:
            port = self._whole.inputs[self._whole.graph.inputs.index(value)]
            self.copies[value] = self.graph.input(port.role, port.dtype, port.shape, port.index)
        return self.copies[value]

    def update_states(self) -> None:
        """Makes this part write each recurrent state that it reads."""
        read = {port.index for port in self.graph.inputs if port.role == "state"}
        for port, value in zip(self._whole.outputs, self._whole.graph.outputs, strict=True):
            if port.role == "state" and port.index in read:
                self.copied(value)

    def carry(self, product: set[ir.Node], stream_width: int) -> None:
        """Passes on what a later part reads, apart from the nodes that the NPU replaces."""
        self._done |= product
        for value in [v for v in self.copies if v in self._activations]:
            is_port = value.is_graph_input() or value.is_graph_output()
            if not is_port and not self._done.issuperset(value.consumers()):
                width = self._width_of(value) or stream_width
                self._carried[value] = self.give(self.copies[value], width)

    def _width_of(self, value: Value) -> int | None:
        """A carried value is as wide as the product that its first operands come from."""
        while value not in self.widths and (node := value.producer()):
            value = next(v for v in node.inputs if v in self._activations)
        return self.widths.get(value)

    def take(self, wire: _Wire) -> Value:
        self._after.append(wire.writer)
        return self.graph.input(ACTIVATION, wire.dtype, [1, self._tokens, wire.width], wire.index)

    def give(self, value: Value, width: int, dtype: str = "float32") -> _Wire:
        self._wires += 1
        if value.is_graph_input():  # One value cannot be two ports.
            value = self.graph.op("Identity", value)
        self.graph.output(value, ACTIVATION, dtype, [1, self._tokens, width], self._wires)
        return _Wire(self._wires, dtype, width, self._name)

    def end(self, part: Part | None = None) -> None:
        for port, value in zip(self._whole.outputs, self._whole.graph.outputs, strict=True):
            if value in self.copies and not self.copies[value].is_graph_input():
                self.graph.output(self.copies[value], port.role, port.dtype, port.shape, port.index)
        part = part or self.graph.save(self._folder)
        name, after = part.name, list(dict.fromkeys(self._after))
        earlier = [name] if any(port.role in ("keys", "state") for port in part.inputs) else []
        self.parts.append(part)
        step = Step(name=name, part=name, after=after, after_previous_chunk=earlier)
        self.steps.append(step)

    def cross(
        self, linear: Linear, matrix: Matrix, npu: NpuProduct, x: Value, chunk: int, then: str
    ) -> Value:
        """Ends this part, multiplies on the NPU, and begins the part ``then`` with the product."""
        outputs, inputs = linear.weight.shape
        graph, into = self.graph, npu.inputs
        rounded = graph.op("QuantizeLinear", x, *into.constants(graph))
        sent, hot = self.give(rounded, inputs, into.dtype), None
        if isinstance(matrix, StaticMatrix) and len(matrix.hot_channels):
            picked = graph.op("Gather", x, graph.constant(matrix.hot_channels), axis=-1)
            hot = self.give(picked, len(matrix.hot_channels))
        self.end()

        self.begin(linear.name, npu.builder(linear.name), chunk)
        product = noted(npu.multiply(self.graph, self.take(sent)), macs=linear.weight.size)
        sums = self.give(product, outputs, npu.outputs.dtype)
        self.end(npu.save(self.graph))
        if hot and isinstance(matrix, StaticMatrix):
            self.begin(f"{linear.name}.outliers")
            hot = self.give(Products(self.graph).hot_product(matrix, self.take(hot)), outputs)
            self.end()

        self.begin(then)
        graph, back = self.graph, npu.outputs
        product = graph.cast(self.take(sums), "float32")
        if back.zero:
            product = graph.op("Sub", product, graph.constant(back.zero, np.float32))
        product = graph.op("Mul", product, graph.constant(back.step, np.float32))
        product = graph.plus(product, linear.bias)
        return graph.op("Add", product, self.take(hot)) if hot else product


def split_prefill(
    whole: OnnxOps,
    model: FloatDecoder,
    scheme: MatrixScheme,
    npu_product: Callable[[Linear, Matrix], NpuProduct],
    chunk: int,
    folder: Path,
) -> tuple[list[Part], list[Step]]:
    """Cuts the graph into parts, and returns them with their plan.

    ``whole`` has emitted the model. Each float part is named for the last step in it.
    """
    cut, names = _Cutter(whole.graph, folder), (p.after for p in whole.places.values())
    cut.begin(next(names))
    for layer in model.layers("Splitting prefill"):
        linears = {linear.name: linear for linear in layer.find(Linear)}
        for linear in (linears[name] for name in whole.places if name in linears):
            place, matrix = whole.places[linear.name], scheme(linear)
            inputs, npu = cut.copied(place.inputs), npu_product(linear, matrix)
            cut.update_states()
            cut.carry(place.nodes, model.spec.hidden_size)
            outputs = cut.cross(linear, matrix, npu, inputs, chunk, then=next(names, "head"))
            cut.copies[place.outputs], cut.widths[place.outputs] = outputs, len(linear.weight)
    cut.copied(whole.graph.graph.outputs[-1])
    cut.end()
    return cut.parts, cut.steps
