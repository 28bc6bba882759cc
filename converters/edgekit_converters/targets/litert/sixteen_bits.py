"""Getting 16-bit activations past LiteRT's converter, which takes only one width in a graph.

They go through as int8 with their true scales, by which ``FlatModel.widen`` finds them afterwards.
"""

import numpy as np
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit_converters.models import nodes
from edgekit_converters.quantizers.ranges import ActivationGrid
from edgekit_converters.schemes import placement

_ROUNDINGS = "QuantizeLinear", "DequantizeLinear"
_MIDDLE = 128


def disguised(quantized: ir.Model) -> tuple[ir.Model, set[float]]:
    """A graph in 8 bits that must not be run, and the scales of those tensors that have 16."""
    model, scales = quantized.clone(), set[float]()
    for node in list(model.graph):
        if node.op_type == "HardSigmoid" and _wide_grid(_maker(node)):
            _spell_out(node)
    for node in list(model.graph):
        if node.op_type == "QuantizeLinear" and nodes.kind(_maker(node)) == "DequantizeLinear":
            _mark_change_of_width(node)
        if (grid := _wide_grid(node)) is None:
            continue
        if (codes := nodes.constant(node.inputs[0])) is not None:
            values = (codes.astype(np.float32) - grid.zero) * grid.scale
            nodes.replace(node, _constant(node, "narrow", values))
            continue
        if grid.zero == 0 and nodes.kind(_maker(node)) in ("Conv", "Add"):
            # A signed grid does not rectify.
            node.replace_input_with(0, _op(node, "Relu", "rectified", node.inputs[0]))
        scales.add(scale := float(np.float32(grid.symmetric().scale)))
        for index, value in enumerate(
            _parameters(node, ActivationGrid(scale, _MIDDLE, "uint8")), 1
        ):
            node.replace_input_with(index, value)
    return nodes.tidy(model), scales


def _maker(node: ir.Node) -> ir.Node | None:
    return node.inputs[0].producer() if node.inputs[0] else None


def _wide_grid(node: ir.Node | None) -> ActivationGrid | None:
    zero = node.inputs[2] if node and node.op_type in _ROUNDINGS else None
    if node is None or zero is None or zero.dtype != ir.DataType.UINT16:
        return None
    return ActivationGrid(nodes.scalar(node.inputs[1]) or 0, int(nodes.scalar(zero) or 0), "uint16")


def _spell_out(gate: ir.Node) -> None:
    """There is no hard swish in 16 bits. The rounding of a sum does a gate's clipping."""
    (low, high), rank = placement.hard_sigmoid_ends(gate), len(nodes.shape_of(gate.inputs[0]))
    shift = _constant(gate, "shift", np.full([1] * rank, -low))
    slope = _constant(gate, "slope", np.full([1] * rank, 1 / (high - low)))
    grid = _parameters(gate, ActivationGrid.spanning(0, high - low, 16))
    codes = _op(gate, "QuantizeLinear", "q", _op(gate, "Add", "sum", gate.inputs[0], shift), *grid)
    clipped = _op(gate, "DequantizeLinear", "clipped", codes, *grid)
    nodes.replace(gate, _op(gate, "Mul", "gates", clipped, slope))


def _mark_change_of_width(node: ir.Node) -> None:
    """The converter would merge two roundings in a row. The product is never computed."""
    factor = _constant(node, "mark", np.full([1] * len(nodes.shape_of(node.inputs[0])), 2.0))
    node.replace_input_with(0, _op(node, "Mul", "marked", node.inputs[0], factor))


def _op(near: ir.Node, op: str, role: str, *inputs: ir.Value | None) -> ir.Value:
    assert near.graph is not None
    return nodes.add_node(near.graph, op, inputs, f"{near.name}:{role}")


def _stored(near: ir.Node, role: str, values: object) -> ir.Value:
    assert near.graph is not None
    return nodes.add_constant(near.graph, f"{near.name}:{role}", values)


def _parameters(near: ir.Node, grid: ActivationGrid) -> list[ir.Value]:
    scale, zero = np.float32(grid.scale), np.array(grid.zero, grid.dtype)
    return [_stored(near, "scale", scale), _stored(near, "zero", zero)]


def _constant(near: ir.Node, role: str, values: Array) -> ir.Value:
    """Constants keep the precision of 8 bits, like weights."""
    grid = ActivationGrid.spanning(float(values.min()), float(values.max()), 8)
    codes = _stored(near, f"{role}:codes", grid.codes(values))
    return _op(near, "DequantizeLinear", role, codes, *_parameters(near, grid))
