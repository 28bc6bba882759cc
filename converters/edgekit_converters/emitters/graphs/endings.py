"""Recognising activations, and all else that a product can do as it ends."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit_converters.emitters.graphs import NotLowerable
from edgekit_converters.emitters.graphs.program import UNBOUNDED, Bounds
from edgekit_converters.models import nodes
from edgekit_converters.models.operands import norm_as_affine

_PLAIN = {"Sigmoid", "Tanh", "Erf", "Exp", "Sqrt", "Abs", "Sin", "Cos"}
_HARD_SIGMOID = Bounds(1 / 6, 0.5, 0, 1)


@dataclass(frozen=True)
class Activation:
    function: str
    #: The nodes that spell it. The last gives the result.
    spelling: tuple[ir.Node, ...]
    bounds: Bounds = UNBOUNDED
    #: PReLU's slopes, which broadcast against the input.
    slopes: Array | None = None


def activation_from(node: ir.Node) -> Activation | None:
    """Returns the function of its first input that begins with this node."""
    if not (own := _single(node)) or own.function not in ("CLAMP", "SIGMOID"):
        return own
    times = nodes.only_consumer(node.outputs[0])
    if (
        times
        and nodes.kind(times) == "Mul"
        and set(times.inputs) == {node.inputs[0], *node.outputs}
    ):
        return Activation("GATE" if own.function == "CLAMP" else "SILU", (node, times), own.bounds)
    return own


def _single(node: ir.Node) -> Activation | None:
    def own(function: str, bounds: Bounds = UNBOUNDED, slopes: Array | None = None) -> Activation:
        return Activation(function, (node,), bounds, slopes)

    if len(nodes.variables(node)) != 1 or not nodes.is_float(node.inputs[0]):
        return None
    match kind := nodes.kind(node):
        case "Relu":
            return own("CLAMP", Bounds(low=0))
        case "Clip":
            given = (nodes.scalar(nodes.operand(node, n)) for n in (1, 2))
            pairs = zip(given, UNBOUNDED[2:], strict=True)
            return own("CLAMP", Bounds(1, 0, *(usual if n is None else n for n, usual in pairs)))
        case "HardSigmoid":
            slope, offset = nodes.attribute(node, "alpha", 0.2), nodes.attribute(node, "beta", 0.5)
            return own("CLAMP", Bounds(slope, offset, 0, 1))
        case "HardSwish":
            return own("GATE", _HARD_SIGMOID)
        case "Gelu":
            return own("GELU" if nodes.attribute(node, "approximate", "") == "tanh" else "GELU_ERF")
        case "LeakyRelu":
            return own("PRELU", slopes=np.array(nodes.attribute(node, "alpha", 0.01), np.float32))
        case "PRelu":
            return own("PRELU", slopes=nodes.constant(node.inputs[1]))
    return own(kind.upper()) if kind in _PLAIN else None


@dataclass(frozen=True)
class Ending:
    """A product's sums are scaled and biased, gain a residual, are bounded, and pass a function."""

    result: ir.Value
    scale: Array
    bias: Array
    residual: ir.Value | None = None
    bounds: Bounds = UNBOUNDED
    is_gated: bool = False
    function: str = "COPY"
    #: The function's second operand, for each channel.
    operand: Array | float = 0
    taken: tuple[ir.Node, ...] = field(default=())

    def through(self, *more: ir.Node) -> "Ending":
        return replace(self, result=more[-1].outputs[0], taken=self.taken + more)


def with_affine(ending: Ending, axis: int) -> Ending:
    """Takes in the products and sums with a constant for each channel, which lie along ``axis``."""
    while (node := nodes.only_consumer(ending.result)) and nodes.variables(node) == [ending.result]:
        kind, given = nodes.kind(node), [v for v in node.inputs if v is not ending.result]
        if kind == "BatchNormalization":
            factor, addend = norm_as_affine(node)
        elif kind in ("Add", "Mul"):
            other = np.asarray(nodes.constant(given[0]))
            factor, addend = (other, np.zeros(())) if kind == "Mul" else (np.ones(()), other)
        else:
            break
        scale, bias = (_by_channel(values, ending, axis) for values in (factor, addend))
        if scale is None or bias is None:
            break
        ending = replace(
            ending.through(node), scale=ending.scale * scale, bias=ending.bias * scale + bias
        )
    return ending


def _by_channel(values: Array, ending: Ending, axis: int) -> Array | None:
    rank, channels = len(nodes.shape_of(ending.result)), len(ending.bias)
    shape = [*[1] * (rank - values.ndim), *values.shape]
    fits = values.ndim <= rank and shape[axis] == values.size and values.size in (1, channels)
    return np.broadcast_to(values.reshape(-1), channels) if fits else None


def residual_for(ending: Ending) -> tuple[ir.Node, ir.Value] | None:
    """Returns the only node that reads the result, and its other input, if it adds the two."""
    node = nodes.only_consumer(ending.result)
    if node is None or nodes.kind(node) != "Add" or len(set(nodes.variables(node))) != 2:
        return None
    return node, next(value for value in nodes.variables(node) if value is not ending.result)


def with_activation(ending: Ending, axis: int, *, only_bounds: bool = False) -> Ending:
    readers = ending.result.consumers()
    found = (activation_from(node) for node in readers if node.inputs[0] is ending.result)
    own = next((each for each in found if each and set(readers) <= set(each.spelling)), None)
    if own is None or ending.result.is_graph_output():
        return ending
    further, (slope, offset, *_) = ending.through(*own.spelling), own.bounds
    if own.function == "CLAMP" and (ending.residual is None or (slope, offset) == (1, 0)):
        scale, bias = ending.scale * slope, ending.bias * slope + offset
        return replace(further, scale=scale, bias=bias, bounds=own.bounds)
    if own.function == "GATE" and ending.residual is None:
        return replace(further, bounds=own.bounds, is_gated=True)
    operand = 0 if own.slopes is None else _by_channel(own.slopes, ending, axis)
    if only_bounds or operand is None or own.function in ("CLAMP", "GATE"):
        return ending
    return replace(further, function=own.function, operand=operand)


def constant_input(node: ir.Node, index: int) -> Array | None:
    """Returns an optional input, which must be a constant."""
    if (value := nodes.operand(node, index)) and not nodes.is_constant(value):
        raise NotLowerable("with computed weights")
    return nodes.constant(value)
