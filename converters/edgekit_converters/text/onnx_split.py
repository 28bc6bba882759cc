"""The chunked prefill pass: a decoder cut at every matrix, into NPU and CPU parts.

Each matrix becomes an integer part with a static shape. What lies between two matrices becomes a
float part with a dynamic shape. No part depends on a chunk's position, so all chunks share them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx_ir as ir

from edgekit._arrays import Array
from edgekit._bundle.manifest import Part, Step
from edgekit._plan.activations import ACTIVATION
from edgekit._progress import track
from edgekit_converters.onnx import matrices
from edgekit_converters.onnx.builder import Builder, WeightFile
from edgekit_converters.quantizers.formats import Matrix, StaticMatrix
from edgekit_converters.text.float_model import FloatModel, Linear
from edgekit_converters.text.onnx_blocks import Blocks
from edgekit_converters.text.onnx_decoder import add_logits, embedded
from edgekit_converters.text.sensitivity import Scheme


@dataclass(frozen=True)
class Integers:
    """How a tensor crosses to or from the NPU: value = (integer - zero) * step."""

    dtype: str
    zero: int
    step: Array  # One value for inputs, and one per channel for outputs.


class NpuProduct(Protocol):
    """One target's way to multiply by one matrix."""

    @property
    def inputs(self) -> Integers: ...

    @property
    def outputs(self) -> Integers: ...

    def builder(self, name: str) -> Builder: ...

    def multiply(self, graph: Builder, inputs: ir.Value) -> ir.Value: ...

    def save(self, graph: Builder) -> Part: ...


@dataclass(frozen=True)
class _Wire:
    index: int
    dtype: str
    width: int
    writer: str


class _Cutter:
    """Holds the part that is being built, and the plan so far."""

    def __init__(self, model: FloatModel, folder: Path, weights: WeightFile) -> None:
        self._spec, self._folder, self._weights = model.spec, folder, weights
        self._wires = 0
        self.parts: list[Part] = []
        self.steps: list[Step] = []

    def begin(self, name: str, graph: Builder | None = None, tokens: int | str = "tokens") -> None:
        self._name, self._tokens = name, tokens
        self._after: list[str] = []
        self.graph = graph or Builder(name, self._weights)
        self.blocks = Blocks(self.graph, self._spec)

    def take(self, wire: _Wire) -> ir.Value:
        self._after.append(wire.writer)
        return self.graph.input(ACTIVATION, wire.dtype, [1, self._tokens, wire.width], wire.index)

    def give(self, value: ir.Value, width: int, dtype: str = "float32") -> _Wire:
        self._wires += 1
        self.graph.output(value, ACTIVATION, dtype, [1, self._tokens, width], self._wires)
        return _Wire(self._wires, dtype, width, self._name)

    def end(self, part: Part | None = None) -> None:
        part = part or self.graph.save(self._folder)
        attends = any(port.role == "keys" for port in part.inputs)
        self.parts.append(part)
        self.steps.append(
            Step(
                name=part.name,
                part=part.name,
                after=list(dict.fromkeys(self._after)),
                after_previous_chunk=[part.name] if attends else [],
            )
        )

    def cross(
        self, linear: Linear, matrix: Matrix, npu: NpuProduct, x: ir.Value, chunk: int, then: str
    ) -> ir.Value:
        """End this part, multiply on the NPU, and begin the part ``then`` with the product."""
        outputs, inputs = linear.weight.shape
        graph, into = self.graph, npu.inputs
        rounded = graph.op(
            "QuantizeLinear", x, graph.constant(into.step), graph.constant(into.zero, into.dtype)
        )
        sent, hot = self.give(rounded, inputs, into.dtype), None
        if isinstance(matrix, StaticMatrix) and len(matrix.hot_channels):
            picked = graph.op("Gather", x, graph.constant(matrix.hot_channels), axis=-1)
            hot = self.give(picked, len(matrix.hot_channels))
        self.end()

        self.begin(linear.name, npu.builder(linear.name), chunk)
        self.graph.macs_per_token += linear.weight.size
        sums = self.give(npu.multiply(self.graph, self.take(sent)), outputs, npu.outputs.dtype)
        self.end(npu.save(self.graph))
        if hot and isinstance(matrix, StaticMatrix):
            self.begin(f"{linear.name}.outliers")
            hot = self.give(matrices.hot_product(self.graph, matrix, self.take(hot)), outputs)
            self.end()

        self.begin(then)
        graph, back = self.graph, npu.outputs
        product = graph.op("Cast", self.take(sums), to=ir.DataType.FLOAT)
        if back.zero:
            product = graph.op("Sub", product, graph.constant(back.zero, np.float32))
        product = graph.op("Mul", product, graph.constant(back.step, np.float32))
        if linear.bias is not None:
            product = graph.op("Add", product, graph.constant(linear.bias))
        return graph.op("Add", product, self.take(hot)) if hot else product


def split_prefill(
    model: FloatModel,
    scheme: Scheme,
    npu_product: Callable[[Linear, Matrix], NpuProduct],
    chunk: int,
    folder: Path,
    weights: WeightFile,
) -> tuple[list[Part], list[Step]]:
    spec, cut = model.spec, _Cutter(model, folder, weights)

    def cross(linear: Linear, x: ir.Value, then: str) -> ir.Value:
        matrix = scheme(linear)
        return cut.cross(linear, matrix, npu_product(linear, matrix), x, chunk, then)

    cut.begin("layers.0.attention_norm")
    table = matrices.table(cut.graph, scheme(model.embedding()))
    residual, update = embedded(cut.graph, spec, table), None
    for index in track(range(len(spec.layers)), "Splitting prefill"):
        layer, name = model.layer(index), f"layers.{index}"
        residual, normed = cut.blocks.add_and_norm(residual, update, layer.attention_norm)
        carried = cut.give(residual, spec.hidden_size)
        qkv = cross(layer.qkv, normed, f"{name}.attention")
        update = cross(layer.out, cut.blocks.attention(layer, index, qkv), f"{name}.mlp_norm")
        update = cut.blocks.norm(update, layer.post_attention_norm)
        residual, normed = cut.blocks.add_and_norm(cut.take(carried), update, layer.mlp_norm)
        carried = cut.give(residual, spec.hidden_size)
        gate_up = cross(layer.gate_up, normed, f"{name}.activation")
        following = (
            "head" if index == len(spec.layers) - 1 else f"layers.{index + 1}.attention_norm"
        )
        update = cross(layer.down, cut.blocks.gated(layer, gate_up), following)
        residual, update = cut.take(carried), cut.blocks.norm(update, layer.post_mlp_norm)

    assert update is not None
    graph, head = cut.graph, model.head()
    wanted = graph.input("logit_rows", "int64", ["rows"])
    residual, update = (graph.op("Gather", value, wanted, axis=1) for value in (residual, update))
    table = matrices.table(graph, scheme(head.linear))
    add_logits(graph, spec, table, cut.blocks.head_inputs(head, residual, update))
    cut.end()
    return cut.parts, cut.steps
