"""Integer graphs as CPU kernels take them: those of ONNX Runtime, and those of XNNPACK."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from edgekit_converters.models import nodes, placement
from edgekit_converters.models.graph_layers import GraphLayer
from edgekit_converters.models.onnx_format import CONTRIB, OPSETS
from edgekit_converters.models.workbench import Run, Workbench
from edgekit_converters.quantizers.blocks import EIGHT_BITS, SEVEN_BITS
from edgekit_converters.quantizers.ranges import ActivationGrid
from edgekit_converters.schemes.costs import ValueCosts
from edgekit_converters.schemes.qdq import QdqWriter, Rounded
from edgekit_zoo.vision.open_sizes import open_sizes_of

#: From shut to open. The number is even, so that the middle of a gate has a code.
_GATE_STEPS = 254


#: The direct convolution of ONNX Runtime needs a multiple of this many input channels.
_CHANNEL_MULTIPLE = 4

#: The only grids that LiteRT's int8 kernels write, by operator.
FIXED_GRIDS = {
    **dict.fromkeys(("Softmax", "Sigmoid"), ActivationGrid(1 / 256, 0, "uint8")),
    "Tanh": ActivationGrid(1 / 128, 128, "uint8"),
}


class _CpuWriter(QdqWriter):
    place = staticmethod(placement.on_cpu)

    def _read_integers(self, node: ir.Node, width: int) -> None:
        """A factor for each channel is repeated along a row of the map.

        Otherwise the kernel would be called once for each pixel, which takes most of its time.
        """
        factors = nodes.constant(node.inputs[1]) if nodes.kind(node) == "Mul" else None
        shape = nodes.shape_of(node.inputs[0])
        is_per_channel = factors is not None and factors.shape == (1, *shape[1:2], 1, 1)
        if factors is not None and is_per_channel and not open_sizes_of(self._graph):
            row = np.repeat(factors, shape[-1], axis=-1)
            node.replace_input_with(1, self._constant(f"{node.name}:row", row))
        super()._read_integers(node, width)


class OnnxRuntimeWriter(_CpuWriter):
    gives_floats = frozenset({"MatMul"})
    #: ONNX Runtime's float and integer convolutions have different layouts, and only the float ones
    #: take in the nodes that follow them.
    costs = ValueCosts(change=70, narrow=25, wide=10)

    @staticmethod
    def largest_weight_code(layer: GraphLayer) -> int:
        """With 8 bits, sums could saturate on x86. Depthwise kernels widen their operands first."""
        return EIGHT_BITS if layer.is_depthwise else SEVEN_BITS

    @staticmethod
    def simulate(bench: Workbench, model: ir.Model) -> Run:
        return bench.open(model)

    def _write_node(self, node: ir.Node, layer: GraphLayer | None) -> None:
        if node in self._integer and nodes.kind(node) == "HardSigmoid":
            self._hard_sigmoid(node)
        elif node not in self._integer and layer and layer.input in self._grids:
            # The runtime would round the weights of a product that reads a dequantized tensor.
            node.replace_input_with(0, self._op("Sum", f"{layer.name}:input", layer.input))
        else:
            super()._write_node(node, layer)

    def _convolution(self, layer: GraphLayer, rounded: Rounded) -> None:
        """A picture's three channels get a fourth, of zeros."""
        shape, dequantizer = rounded.codes.shape, layer.input.producer()
        assert dequantizer is not None
        spare = -nodes.shape_of(layer.product.inputs[1])[1] % _CHANNEL_MULTIPLE
        quantizer = nodes.maker_of(dequantizer)
        if spare and layer.groups == 1 and quantizer and nodes.maker_of(quantizer) is None:
            pads = np.zeros((len(shape), 2), np.int64)
            pads[1, 1] = spare
            name, grid = f"{layer.name}:padded", self._grids[layer.input]
            operands = dequantizer.inputs[0], self._constant(f"{name}:pads", pads.T.ravel())
            codes = self._op("Pad", f"{name}:q", *operands, self._parameters(grid)[1])
            layer.product.replace_input_with(0, self._dequantized(codes, grid, name))
            rounded = replace(rounded, codes=np.pad(nodes.values_of(rounded.codes), pads))
        super()._convolution(layer, rounded)

    def _matmul(self, layer: GraphLayer, rounded: Rounded, width: int) -> None:
        node, name, adder = layer.product, layer.name, layer.bias_node
        grid = self._grid(layer.input, width)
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

    def _output_grid(self, raw: ir.Value, width: int) -> ActivationGrid:
        reader = nodes.only_consumer(raw)
        if reader is not None and reader in self._integer and nodes.kind(reader) == "HardSigmoid":
            return _gate_grid(reader)
        return super()._output_grid(raw, width)

    def _hard_sigmoid(self, node: ir.Node) -> None:
        """Rounding does the clipping, and the codes are read at another scale.

        An input that nothing else reads has those codes already. Otherwise an addition gives them.
        """
        given, name = node.inputs[0], str(node.outputs[0].name)
        assert given is not None
        if self._grids.get(given) == _gate_grid(node) and (dequantizer := given.producer()):
            codes, steps = dequantizer.inputs[0], _GATE_STEPS
        else:
            low, high = placement.hard_sigmoid_ends(node)
            shift = self._constant(f"{name}:shift", np.float32(-low))
            addends = (self._on_grid(value, self._grid(value, 8)) for value in (given, shift))
            total = self._op("Add", f"{name}:sum", *addends)
            codes, steps = (
                self._codes(total, ActivationGrid.spanning(0, high - low, 8), f"{name}:q"),
                255,
            )
        assert codes is not None
        shares = ActivationGrid(1 / steps, 0, "uint8")
        nodes.replace(node, self._dequantized(codes, shares, f"{name}:dq"))


def _gate_grid(gate: ir.Node) -> ActivationGrid:
    low, high = placement.hard_sigmoid_ends(gate)
    step = (high - low) / _GATE_STEPS
    return ActivationGrid(step, round(-low / step), "uint8")


class XnnpackWriter(_CpuWriter):
    costs = ValueCosts(change=12, narrow=8, wide=15)
    fixed_grids = FIXED_GRIDS
