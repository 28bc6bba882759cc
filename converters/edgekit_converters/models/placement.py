"""Which nodes compute in integers, and what their neighbours let a tensor forget."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit_converters.models import nodes
from edgekit_converters.models.graph_layers import GraphLayer

FLOAT_BITS = 32

#: These only move or choose values, so their output keeps the grid of their first input.
MOVERS = {"MaxPool", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Split", "Slice"}
_CPU_KERNELS = {"Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool", "Sigmoid", "LeakyRelu"}
_ONLY_FIRST_IS_DATA = {"Resize", "Clip", "Pad", "Conv", "LayerNormalization", "Shape", "Size"}
_SIGMOID_IS_FLAT = 7.0


def data_inputs(node: ir.Node) -> list[tuple[int, ir.Value]]:
    """Returns those that would be rounded like an activation."""
    inputs = node.inputs[:1] if node.op_type in _ONLY_FIRST_IS_DATA else node.inputs
    return [(index, v) for index, v in enumerate(inputs) if v is not None and nodes.is_float(v)]


def rectifier_ceiling(node: ir.Node | None) -> float | None:
    """Returns where a ``Relu``, or a ``Clip`` from zero, cuts off at the top.

    A grid that starts at zero does their work.
    """
    if node is not None and nodes.kind(node) == "Clip":
        top = math.inf if nodes.operand(node, 2) is None else nodes.scalar(node.inputs[2])
        return top if nodes.scalar(nodes.operand(node, 1)) == 0 else None
    return math.inf if nodes.kind(node) == "Relu" else None


def hard_sigmoid_ends(node: ir.Node) -> tuple[float, float]:
    """Returns the inputs at which it reaches 0 and 1."""
    slope, middle = nodes.attribute(node, "alpha", 0.2), nodes.attribute(node, "beta", 0.5)
    return -middle / slope, (1 - middle) / slope


def _is_rising_gate(node: ir.Node) -> bool:
    is_gate = nodes.kind(node) == "HardSigmoid" and nodes.attribute(node, "alpha", 0.2) > 0
    return is_gate and 0 < nodes.attribute(node, "beta", 0.5) < 1


def _is_gate(node: ir.Node | None) -> bool:
    return node is not None and (_is_rising_gate(node) or nodes.kind(node) == "Sigmoid")


def _gate_ends(gate: ir.Node) -> tuple[float, float]:
    flat = -_SIGMOID_IS_FLAT, _SIGMOID_IS_FLAT
    return hard_sigmoid_ends(gate) if _is_rising_gate(gate) else flat


def _gate_factors(node: ir.Node) -> Array | None:
    """Returns the factors, if the node only multiplies a gate's input by positive constants."""
    if nodes.kind(node) != "Mul" or not _is_gate(nodes.only_consumer(node.outputs[0])):
        return None
    factors = nodes.constant(node.inputs[1])
    return factors if factors is not None and factors.min() > 0 else None


def _is_swish(value: ir.Value, reader: ir.Node, gate: ir.Node) -> bool:
    product = nodes.only_consumer(gate.outputs[0])
    alone = set(value.consumers()) == {reader, product} and not value.is_graph_output()
    return alone and nodes.kind(product) == "Mul"


def swish_gate(value: ir.Value) -> ir.Node | None:
    """Returns the gate, if the tensor is only read by ``x * gate(x)``."""
    return next((n for n in value.consumers() if _is_gate(n) and _is_swish(value, n, n)), None)


def telling_range(value: ir.Value) -> tuple[float, float]:
    """Returns the range outside which the tensor's readers give the same results."""
    if gate := swish_gate(value):
        return _gate_ends(gate)[0], math.inf
    reader = nodes.only_consumer(value)
    return _gate_ends(reader) if reader and _is_gate(reader) else (-math.inf, math.inf)


def output_ceiling(node: ir.Node | None) -> float:
    return 1 if _is_gate(node) else rectifier_ceiling(node) or math.inf


def channel_floors(values: Iterable[ir.Value]) -> dict[str, Array]:
    """Returns, for each input of an equalised swish, where each channel's gate shuts."""
    floors = {}
    for value in values:
        for node in value.consumers():
            if (factors := _gate_factors(node)) is not None:
                [gate] = node.outputs[0].consumers()
                if _is_swish(value, node, gate):
                    floors[str(value.name)] = _gate_ends(gate)[0] / factors
    return floors


def rectified_addends(values: Iterable[ir.Value]) -> dict[str, str]:
    """Returns the other addend of each tensor that only goes into a sum that is cut off at zero."""
    others = {str(value.name): _rectified_with(value) for value in values}
    return {name: str(other.name) for name, other in others.items() if other}


def _rectified_with(value: ir.Value) -> ir.Value | None:
    adder = nodes.only_consumer(value)
    if adder is None or nodes.kind(adder) != "Add":
        return None
    others = [v for v in nodes.variables(adder) if v is not value]
    rectified = rectifier_ceiling(nodes.only_consumer(adder.outputs[0])) is not None
    fits = len(others) == 1 and nodes.shape_of(others[0]) == nodes.shape_of(value)
    return others[0] if rectified and fits else None


def on_npu(layers: Sequence[GraphLayer], bits: Mapping[str, int]) -> dict[ir.Node, int]:
    """Gives every node its layer's width, and leaves out quotients, which stay floats."""
    floats = {node for layer in layers for node in _quotients(layer)}
    narrow = (layer for layer in layers if bits[layer.name] < FLOAT_BITS)
    return {node: bits[x.name] for x in narrow for node in x.members if node not in floats}


def _quotients(layer: GraphLayer) -> set[ir.Node]:
    """Finds divisions by an activation, which could round to zero, and the linear attention before
    them.

    That includes its ``Pad``: Qualcomm's integer kernel fills a large tensor with the wrong value.
    """
    attending: set[ir.Node | None] = set()
    for node in layer.members:
        starts = nodes.kind(node) in ("MatMul", "Pad") and node is not layer.product
        if starts or any(value.producer() in attending for value in nodes.variables(node)):
            attending.add(node)
    found: set[ir.Node] = set()
    for node in reversed(layer.members):
        divides = nodes.kind(node) == "Div" and node.inputs[1] in nodes.variables(node)
        feeds = any(reader in found for value in node.outputs for reader in value.consumers())
        if divides or (feeds and node in attending):
            found.add(node)
    return found


def owners(layers: Sequence[GraphLayer]) -> dict[ir.Node, str]:
    """Returns the layer whose width each node has on a CPU.

    That is its own, but the product of a squeeze-and-excite goes with its feature map. So the small
    layers that make the gates can be floats while the large map is not.
    """
    found = {node: layer.name for layer in layers for node in layer.members}
    for node in found:
        factors = nodes.variables(node) if nodes.kind(node) == "Mul" else []
        maps = [value for value in factors if nodes.shape_of(value)[2:] != (1, 1)]
        if len(factors) == 2 and len(maps) == 1 and (maker := maps[0].producer()):
            found[node] = found[maker]
    return found


def on_cpu(layers: Sequence[GraphLayer], bits: Mapping[str, int]) -> dict[ir.Node, int]:
    """Chooses the products, and the nodes with integer kernels that lie between them.

    A ``MatMul`` gives floats. What follows it has few such kernels, and needs the precision.
    """
    products = {layer.product for layer in layers if bits[layer.name] < FLOAT_BITS}
    floats = {node for layer in layers for node in _quotients(layer)}
    integer: dict[ir.Node, int] = {}
    for node, owner in owners(layers).items():
        if (width := bits[owner]) == FLOAT_BITS or node in floats:
            continue
        makers = [value.producer() for _, value in data_inputs(node)]
        follows = any(maker in integer and nodes.kind(maker) != "MatMul" for maker in makers)
        if node in products or (follows and _has_cpu_kernel(node)):
            integer[node] = width
    for node in reversed(list(integer)):
        needed = any(reader in integer for value in node.outputs for reader in value.consumers())
        if node not in products and not needed and not _rectifies(node, integer):
            del integer[node]
    return integer


def _rectifies(node: ir.Node, integer: Mapping[ir.Node, int]) -> bool:
    """Says whether the node is a rectifier after a convolution, which rounds its output anyway."""
    maker = nodes.maker_of(node)
    return is_absorbed(node) and maker in integer and nodes.kind(maker) == "Conv"


def is_absorbed(node: ir.Node) -> bool:
    """Says whether it is a rectifier whose work the grid of the node before it can do."""
    if rectifier_ceiling(node) is None or (before := node.inputs[0]) is None:
        return False
    return nodes.only_consumer(before) is node and nodes.kind(before.producer()) in ("Conv", "Add")


def _has_cpu_kernel(node: ir.Node) -> bool:
    constants = [value for _, value in data_inputs(node) if value.const_value is not None]
    if any(nodes.scalar(value) is None for value in constants):
        return nodes.kind(node) == "Mul" and all(map(_is_exact, constants))
    if nodes.kind(node) in MOVERS | _CPU_KERNELS:
        return len(node.outputs) == 1 or node.op_type == "Split"
    return _is_rising_gate(node) or is_absorbed(node)


def _is_exact(constant: ir.Value) -> bool:
    """Says whether it is positive, and 8 bits hold it."""
    values = np.asarray(nodes.constant(constant))
    if values.min(initial=1) <= 0:
        return False
    codes = values * (255 / values.max(initial=0))
    return np.allclose(codes, np.rint(codes), rtol=1e-5, atol=0)
