"""Integer graphs as CPU kernels take them: those of ONNX Runtime, and those of XNNPACK."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from edgekit_converters.emitters.onnx.builder import CONTRIB, OPSETS
from edgekit_converters.models import nodes
from edgekit_converters.models.graph_layers import GraphLayer
from edgekit_converters.models.workbench import Run, Workbench
from edgekit_converters.quantizers.blocks import EIGHT_BITS, SEVEN_BITS
from edgekit_converters.quantizers.ranges import ActivationGrid
from edgekit_converters.schemes import placement
from edgekit_converters.schemes.qdq import QdqWriter, Rounded


class OnnxRuntimeWriter(QdqWriter):
    place = staticmethod(placement.on_cpu)
    gives_floats = frozenset({"MatMul"})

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

    def _hard_sigmoid(self, node: ir.Node) -> None:
        """An integer addition does it: rounding clips the sum, and it is read at another scale."""
        assert node.inputs[0] is not None
        name, (low, high) = str(node.outputs[0].name), placement.hard_sigmoid_ends(node)
        shift = self._constant(f"{name}:shift", np.float32(-low))
        addends = (self._on_grid(value, self._grid(value, 8)) for value in (node.inputs[0], shift))
        total = self._op("Add", f"{name}:sum", *addends)
        grid = ActivationGrid.spanning(0, high - low, 8)
        codes = self._codes(total, grid, f"{name}:q")
        nodes.replace(node, self._dequantized(codes, replace(grid, scale=1 / 255), f"{name}:dq"))


_OF_SHARES = ActivationGrid(1 / 256, 0, "uint8")


class XnnpackWriter(QdqWriter):
    place = staticmethod(placement.on_cpu)
    fixed_grids: Mapping[str, ActivationGrid] = {
        "Softmax": _OF_SHARES,
        "Sigmoid": _OF_SHARES,
        "Tanh": ActivationGrid(1 / 128, 128, "uint8"),
    }
