"""The integers that a graph computes from its tensors' shapes. They never become instructions."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit_converters.emitters.graphs.builder import Builder
from edgekit_converters.models import nodes

#: Sizes are not negative, so rounding down is ONNX's rounding toward zero.
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "Mod": operator.mod,
}


def sizes_from(b: Builder, node: ir.Node) -> Array | None:
    """Returns a node's output as an array of ``Size``, if it is only about sizes."""
    if node.op_type == "Shape":
        ends = nodes.attribute(node, "start", 0), nodes.attribute(node, "end", None)
        return np.array(b.tensor(node.inputs[0]).shape[slice(*ends)], object)
    if not all(value in b.sizes for value in nodes.variables(node)):
        return None
    if node.outputs[0].dtype not in (ir.DataType.INT64, ir.DataType.INT32):
        return None
    given = [np.asarray(b.known(value)).astype(object) for value in node.inputs if value]
    shape = nodes.shape_of(node.outputs[0])
    match node.op_type:
        case "Cast" | "Identity" | "Reshape" | "Squeeze" | "Unsqueeze":
            result = given[0]
        case "Concat" if len(shape) == 1:
            result = np.concatenate(given)
        case "Gather" if given[0].ndim == 1:
            result = given[0][b.numbers(node.inputs[1])]
        case "Slice" if len(shape) == 1:
            [start], [end] = map(b.numbers, node.inputs[1:3])
            [step] = b.numbers(node.inputs[4]) if nodes.operand(node, 4) else [1]
            result = given[0][start:end:step]
        case kind if kind in _BINARY:
            result = np.array(_BINARY[kind](*given), object)
        case _:
            return None
    return result.reshape(shape)
