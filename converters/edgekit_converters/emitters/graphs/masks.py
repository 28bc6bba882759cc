"""Masks that hide nothing, which a model such as DETR builds anew for each size of its input.

The engine computes only floats. So a mask, or a list of indices, is known only by its shape and by
the range of its values. That is enough to see that every place of a mask is true.
"""

import math

import numpy as np
import onnx_ir as ir

from edgekit_converters.emitters.graphs import shaping
from edgekit_converters.emitters.graphs.builder import Builder
from edgekit_converters.emitters.graphs.sizes import Size
from edgekit_converters.models import nodes

#: These are lowered only where they make such a mask.
OPERATORS = {"Range", "GreaterOrEqual", "And", "Where", "GatherND", "CumSum", "ConstantOfShape"}
_VIEWS = {"Expand", "Unsqueeze", "Squeeze", "Reshape", "Transpose"}
_LONGEST_COUNT = 4096

_Span = tuple[float, float]


def lowers_mask(b: Builder, node: ir.Node) -> bool:
    """Lowers a node whose inputs are constants, sizes and masks. Returns whether it was one."""
    variables, kind = nodes.variables(node), node.op_type
    if kind == "Shape" or not all(value in b.spans or value in b.sizes for value in variables):
        return False
    if kind == "CumSum":
        return _lowers_count(b, node)
    if (found := _shape_and_span(b, node)) is None:
        return False
    shape, (low, high) = found
    if nodes.is_float(node.outputs[0]) and low != high:
        return False
    b.spans[node.outputs[0]], b.tensors[node.outputs[0]] = (
        (low, high),
        b.constant(np.array(low)).broadcast(shape),
    )
    return True


def span_of(b: Builder, value: ir.Value | None) -> _Span:
    """Returns the least and the most that a value can hold."""
    if (values := nodes.constant(value)) is not None and values.size:
        return float(values.min()), float(values.max())
    return b.spans.get(value, (-math.inf, math.inf)) if value else (0, 0)


def shape_of(b: Builder, value: ir.Value | None) -> tuple[Size, ...]:
    return b.tensors[value].shape if value in b.tensors else nodes.shape_of(value)


def _shape_and_span(b: Builder, node: ir.Node) -> tuple[list[Size], _Span] | None:
    spans = [span_of(b, value) for value in node.inputs]
    shapes = [shape_of(b, value) for value in node.inputs]
    span, shape, (lows, highs) = spans[0], list(shapes[0]), zip(*spans, strict=True)
    match node.op_type:
        case "ConstantOfShape":
            given = nodes.attribute(node, "value", None)
            return b.integers(node.inputs[0]), (float(given.numpy().item()) if given else 0,) * 2
        case "Range" if spans[0] == (0, 0) and spans[2] == (1, 1):
            return b.integers(node.inputs[1]), (0, math.inf)
        case "Cast" if span[0] == span[1] and span[0] in (0, 1):
            return shape, span
        case "Resize" if nodes.operand(node, 3) and "axes" not in node.attributes:
            return b.integers(node.inputs[3]), span
        case "Gather" if not shapes[1]:
            del shape[nodes.attribute(node, "axis", 0)]
            return shape, span
        case "GatherND" if not nodes.attribute(node, "batch_dims", 0):
            *outer, depth = shapes[1]
            return [*outer, *shape[b.usual(depth) :]], span
        case "Concat":
            axis = nodes.attribute(node, "axis", 0)
            shape[axis] = sum(own[axis] for own in shapes)
            return shape, (min(lows), max(highs))
        case "Max":
            return b.common_shape(shapes), (max(lows), max(highs))
        case "And":
            return b.common_shape(shapes), (min(lows), min(highs))
        case "GreaterOrEqual":
            return b.common_shape(shapes), (lows[0] >= highs[1], highs[0] >= lows[1])
        case "Where" if span[0] == span[1]:
            return b.common_shape(shapes), spans[1 if span[0] else 2]
        case kind if kind in _VIEWS and (span[0] == span[1] or node.inputs[0] in b.spans):
            assert node.inputs[0] is not None
            b.tensors[node.inputs[0]] = b.constant(np.array(span[0])).broadcast(shape)
            view = shaping.RULES[kind](b, node)
            return (list(view.shape), span) if view else None
    return None


def _lowers_count(b: Builder, node: ir.Node) -> bool:
    """The running sums of a mask of ones are a piece of 1, 2, 3 and so on."""
    is_plain = not any(nodes.attribute(node, key, 0) for key in ("reverse", "exclusive"))
    if not is_plain or span_of(b, node.inputs[0]) != (1, 1) or not nodes.is_float(node.outputs[0]):
        return False
    shape, [axis] = shape_of(b, node.inputs[0]), b.numbers(node.inputs[1])
    b.require_at_most(shape[axis], _LONGEST_COUNT)
    counts = b.constant(np.arange(_LONGEST_COUNT) + 1).sliced(0, 0, shape[axis])
    along = b.reshaped(counts, [shape[axis], *[1] * (len(shape) - 1 - axis % len(shape))])
    b.tensors[node.outputs[0]] = along.broadcast(shape)
    return True
