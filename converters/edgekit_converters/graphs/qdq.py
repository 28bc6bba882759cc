"""Writing a graph in quantize-dequantize form, which runtimes fuse into integer kernels.

A node that computes in integers writes ``NAME:raw``. That is rounded to ``NAME:q``, and read back
as ``NAME``, so a tensor has the same name here as in the float graph.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from edgekit._arrays import Array
from edgekit_converters.graphs import nodes, placement
from edgekit_converters.graphs.layers import GraphLayer, find_layers
from edgekit_converters.onnx.builder import CONTRIB, OPSETS
from edgekit_converters.quantizers.ranges import Grid

RAW = ":raw"


@dataclass(frozen=True)
class Rounded:
    """A layer's weights, in the layout of its node."""

    codes: ir.ExternalTensor | Array
    scales: Array
    bias: Array


class QdqWriter:
    def __init__(
        self, model: ir.Model, grid_of: Callable[[str, int], Grid], style: placement.Style
    ) -> None:
        """``grid_of`` takes a tensor's name and a width."""
        self._model, self._grid_of, self._style = model.clone(), grid_of, style
        self._graph = self._model.graph
        self._grids: dict[ir.Value, Grid] = {}
        self._made: dict[object, ir.Value] = {}

    def write(
        self, weights: Mapping[str, Rounded], bits: Mapping[str, int], only: str | None = None
    ) -> ir.Model:
        """With ``only``, that layer is written as it would be, and the others stay floats."""
        found = find_layers(self._graph)
        layers = {layer.product: layer for layer in found}
        integer = self._style.place(found, bits)
        if only is not None:
            [members] = (layer.members for layer in found if layer.name == only)
            integer = {node: integer[node] for node in members if node in integer}
        for node in list(self._graph):
            if node.graph is None:  # It became part of the node before it.
                continue
            layer, width = layers.get(node), integer.get(node)
            if width is None:
                if layer:
                    self._keep_float(layer)
            elif layer and not layer.is_convolution:
                self._matmul(layer, weights[layer.name], width, integer)
            elif nodes.kind(node) == "HardSigmoid" and self._style.native:
                self._hard_sigmoid(node)
            else:
                self._read_integers(node, width)
                if layer:
                    self._convolution(layer, weights[layer.name])
                elif nodes.kind(node) == "LayerNormalization":
                    self._layer_norm(node)
                self._write_integers(node, width, integer)
        return nodes.tidy(self._model)

    def _constant(self, name: str, values: object) -> ir.Value:
        return nodes.add_constant(self._graph, name, values)

    def _op(self, op: str, name: str, *inputs: ir.Value | None, **attributes: int) -> ir.Value:
        return nodes.add_node(self._graph, op, inputs, name, **attributes)

    def _parameters(self, grid: Grid) -> list[ir.Value]:
        if grid not in self._made:
            name = f"grid.{len(self._made)}"
            self._made[grid] = self._constant(f"{name}:scale", np.float32(grid.scale))
            self._made[grid, 0] = self._constant(f"{name}:zero", np.array(grid.zero, grid.dtype))
        return [self._made[grid], self._made[grid, 0]]

    def _codes(self, value: ir.Value, grid: Grid, name: str) -> ir.Value:
        if (values := nodes.constant(value)) is not None:
            return self._constant(name, grid.codes(values))
        return self._op("QuantizeLinear", name, value, *self._parameters(grid))

    def _dequantized(self, codes: ir.Value, grid: Grid, name: str) -> ir.Value:
        result = self._op("DequantizeLinear", name, codes, *self._parameters(grid))
        self._grids[result] = grid
        return result

    def _grid(self, value: ir.Value, width: int) -> Grid:
        if (own := self._grids.get(value)) and own.dtype == f"uint{width}":
            return own
        if (values := nodes.constant(value)) is not None:
            return Grid.spanning(float(values.min(initial=0)), float(values.max(initial=0)), width)
        return self._grid_of(str(value.name), width)

    def _on_grid(self, value: ir.Value, grid: Grid) -> ir.Value:
        """Other readers of a float tensor still get it unrounded."""
        if self._grids.get(value) == grid:
            return value
        if (value, grid) not in self._made:
            name = f"{value.name}:{grid.dtype}"
            rounded = self._dequantized(self._codes(value, grid, f"{name}:q"), grid, name)
            self._made[value, grid] = nodes.like(rounded, value)
        return self._made[value, grid]

    def _read_integers(self, node: ir.Node, width: int) -> None:
        for index, value in placement.data_inputs(node):
            grid = self._grid(value, width)
            if node.op_type == "MatMul" and index == 1 and width == 16:
                grid = grid.symmetric()  # The NPU would cut an unsigned one to 8 bits.
            node.replace_input_with(index, self._on_grid(self._through_port(value), grid))

    def _through_port(self, value: ir.Value) -> ir.Value:
        narrow = self._style.narrow_ports and value.is_graph_input()
        return self._on_grid(value, self._grid(value, 8)) if narrow else value

    def _write_integers(self, node: ir.Node, width: int, integer: Mapping[ir.Node, int]) -> None:
        for raw in () if self._style.symmetric else filter(nodes.is_float, node.outputs):
            after = nodes.only_consumer(raw)
            if after is not None and after in integer and placement.is_absorbed(after):
                nodes.replace(after, raw)
            first = node.inputs[0] if nodes.kind(node) in placement.MOVERS else None
            grid = self._grids[first] if first else self._grid_of(str(raw.name), width)
            name, readers = str(raw.name), raw.uses()
            raw.name = name + RAW
            last = raw
            if self._style.narrow_ports and raw.is_graph_output() and grid.dtype != "uint8":
                last, grid = self._on_grid(raw, grid), self._grid_of(name, 8)
            result = self._dequantized(self._codes(last, grid, f"{name}:q"), grid, name)
            nodes.like(result, raw)
            for reader, index in readers:
                reader.replace_input_with(index, result)
            for index, output in enumerate(self._graph.outputs):
                if output is raw:
                    self._graph.outputs[index] = result

    def _per_channel(self, name: str, codes: object, scales: Array, axis: int) -> ir.Value:
        stored = self._constant(f"{name}:q", codes)
        assert stored.dtype is not None
        zeros = self._constant(f"{name}:zero", np.zeros(scales.shape, stored.dtype.numpy()))
        scale = self._constant(f"{name}:scale", scales.astype(np.float32))
        return self._op("DequantizeLinear", f"{name}:dq", stored, scale, zeros, axis=axis)

    def _set_bias(self, node: ir.Node, bias: Array, weight_scales: Array) -> None:
        assert node.inputs[0] is not None
        node.resize_inputs(3)
        if self._style.symmetric:
            node.replace_input_with(2, self._constant(f"{node.name}:bias", bias))
            return
        scales = weight_scales * np.float32(self._grids[node.inputs[0]].scale)
        codes = np.rint(bias.astype(float) / scales).clip(-(2**31), 2**31 - 1).astype(np.int32)
        node.replace_input_with(2, self._per_channel(f"{node.name}:bias", codes, scales, 0))

    def _convolution(self, layer: GraphLayer, rounded: Rounded) -> None:
        weight = self._per_channel(f"{layer.name}:weight", rounded.codes, rounded.scales, 0)
        layer.product.replace_input_with(1, weight)
        self._set_bias(layer.product, rounded.bias, rounded.scales)

    def _layer_norm(self, node: ir.Node) -> None:
        assert node.inputs[1] is not None
        grid = self._grid(node.inputs[1], 8)  # The NPU takes no wider gain.
        node.replace_input_with(1, self._on_grid(node.inputs[1], grid))
        if (bias := nodes.constant(nodes.operand(node, 2))) is not None:
            wide = Grid(max(float(np.abs(bias).max()), 1e-8) / 2**30, 0, "int32")
            assert node.inputs[2] is not None
            node.replace_input_with(2, self._on_grid(node.inputs[2], wide))

    def _matmul(
        self, layer: GraphLayer, rounded: Rounded, width: int, integer: Mapping[ir.Node, int]
    ) -> None:
        node, name, adder = layer.product, layer.name, layer.bias_node
        grid = self._grid(layer.input, width)
        if not self._style.native:
            node.replace_input_with(0, self._on_grid(self._through_port(layer.input), grid))
            weight = self._per_channel(f"{name}:weight", rounded.codes, rounded.scales, 1)
            node.replace_input_with(1, weight)
            if adder:
                index = 1 if adder.inputs[0] is node.outputs[0] else 0
                adder.replace_input_with(index, self._constant(f"{name}:bias", rounded.bias))
            # A linear kernel adds its bias before it rounds.
            self._write_integers(adder if adder and adder not in integer else node, width, integer)
            return
        if (key := (layer.input, "codes")) not in self._made:
            self._made[key] = self._codes(layer.input, grid, f"{layer.input.name}:codes")
        scale, zero = self._parameters(grid)
        codes, scales, bias = (
            self._constant(f"{name}:{part}", values) for part, values in vars(rounded).items()
        )
        operands = self._made[key], codes, scale, scales, zero, None, bias
        self._graph.opset_imports[CONTRIB] = OPSETS[CONTRIB]
        result = self._op(f"{CONTRIB}.MatMulIntegerToFloat", name, *operands)
        nodes.replace(adder or node, result)
        if adder:
            self._graph.remove(node, safe=True)

    def _hard_sigmoid(self, node: ir.Node) -> None:
        """An integer addition does it: rounding clips the sum, and it is read at another scale."""
        assert node.inputs[0] is not None
        name, (low, high) = str(node.outputs[0].name), placement.hard_sigmoid_ends(node)
        shift = self._constant(f"{name}:shift", np.float32(-low))
        addends = (self._on_grid(value, self._grid(value, 8)) for value in (node.inputs[0], shift))
        total, grid = self._op("Add", f"{name}:sum", *addends), Grid.spanning(0, high - low, 8)
        codes = self._codes(total, grid, f"{name}:q")
        nodes.replace(node, self._dequantized(codes, replace(grid, scale=1 / 255), f"{name}:dq"))

    def _keep_float(self, layer: GraphLayer) -> None:
        """ONNX Runtime would round the weights of a product that reads a dequantized tensor."""
        if self._style.native and layer.input in self._grids:
            copy = self._op("Sum", f"{layer.name}:input", layer.input)
            layer.product.replace_input_with(0, copy)
