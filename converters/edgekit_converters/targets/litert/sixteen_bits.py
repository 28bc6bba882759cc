"""Getting 16-bit activations past LiteRT's converter, which takes only one width in a graph.

They go through as int8 with their true scales, by which ``FlatModel.widen`` finds them afterwards.
"""

import numpy as np
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit_converters.models import nodes, placement
from edgekit_converters.models.nodes import constant_beside, maker_of, node_beside
from edgekit_converters.quantizers.ranges import ActivationGrid

_ROUNDINGS = "QuantizeLinear", "DequantizeLinear"
_MIDDLE = 128


def disguised(quantized: ir.Model) -> tuple[ir.Model, set[float]]:
    """Returns a graph in 8 bits that must not be run, and the scales of those tensors that
    have 16.
    """
    model, scales = quantized.clone(), set[float]()
    for node in list(model.graph):
        if node.op_type == "HardSigmoid" and _wide_grid(maker_of(node)):
            _spell_out(node)
    for node in list(model.graph):
        if node.op_type == "QuantizeLinear" and nodes.kind(maker_of(node)) == "DequantizeLinear":
            _mark_change_of_width(node)
        if (grid := _wide_grid(node)) is None:
            continue
        if (codes := nodes.constant(node.inputs[0])) is not None:
            values = (codes.astype(np.float32) - grid.zero) * grid.scale
            nodes.replace(node, _constant(node, "narrow", values))
            continue
        if grid.zero == 0 and nodes.kind(maker_of(node)) in ("Conv", "Add"):
            # A signed grid does not rectify.
            node.replace_input_with(0, node_beside(node, "Relu", "rectified", node.inputs[0]))
        scales.add(scale := float(np.float32(grid.symmetric().scale)))
        narrow = _parameters(node, ActivationGrid(scale, _MIDDLE, "uint8"))
        for index, value in enumerate(narrow, 1):
            node.replace_input_with(index, value)
    return nodes.tidy(model), scales


def _wide_grid(node: ir.Node | None) -> ActivationGrid | None:
    zero = node.inputs[2] if node and node.op_type in _ROUNDINGS else None
    if node is None or zero is None or zero.dtype != ir.DataType.UINT16:
        return None
    return ActivationGrid(nodes.scalar(node.inputs[1]) or 0, int(nodes.scalar(zero) or 0), "uint16")


def _spell_out(gate: ir.Node) -> None:
    """Replaces a hard sigmoid by a sum and a product.

    There is no hard swish in 16 bits. The rounding of a sum does a gate's clipping.
    """
    (low, high), rank = placement.hard_sigmoid_ends(gate), len(nodes.shape_of(gate.inputs[0]))
    shift = _constant(gate, "shift", np.full([1] * rank, -low))
    slope = _constant(gate, "slope", np.full([1] * rank, 1 / (high - low)))
    grid = _parameters(gate, ActivationGrid.spanning(0, high - low, 16))
    total = node_beside(gate, "Add", "sum", gate.inputs[0], shift)
    codes = node_beside(gate, "QuantizeLinear", "q", total, *grid)
    clipped = node_beside(gate, "DequantizeLinear", "clipped", codes, *grid)
    nodes.replace(gate, node_beside(gate, "Mul", "gates", clipped, slope))


def _mark_change_of_width(node: ir.Node) -> None:
    """Puts a product between two roundings, as a mark.

    The converter would merge two roundings in a row. The product is never computed.
    """
    factor = _constant(node, "mark", np.full([1] * len(nodes.shape_of(node.inputs[0])), 2.0))
    node.replace_input_with(0, node_beside(node, "Mul", "marked", node.inputs[0], factor))


def _parameters(near: ir.Node, grid: ActivationGrid) -> list[ir.Value]:
    scale, zero = np.float32(grid.scale), np.array(grid.zero, grid.dtype)
    return [constant_beside(near, "scale", scale), constant_beside(near, "zero", zero)]


def _constant(near: ir.Node, role: str, values: Array) -> ir.Value:
    """Constants keep the precision of 8 bits, like weights."""
    grid = ActivationGrid.spanning(float(values.min()), float(values.max()), 8)
    codes = constant_beside(near, f"{role}:codes", grid.codes(values))
    return node_beside(near, "DequantizeLinear", role, codes, *_parameters(near, grid))
