"""Padding with a constant, spelled as padding with zeros and a sum.

LiteRT's converter moves a float ``Pad`` in among the integers before it, and cuts the constant to
their range. It does the same to a concatenation.
"""

import numpy as np
import onnx_ir as ir

from edgekit_converters.models import nodes


def with_fillings_added(source: ir.Model) -> ir.Model:
    model = source.clone()
    for node in list(model.graph):
        if nodes.kind(node) != "Pad" or nodes.attribute(node, "mode", "constant") != "constant":
            continue
        pads, filling = nodes.constant(node.inputs[1]), nodes.scalar(nodes.operand(node, 2))
        is_plain = nodes.is_float(node.inputs[0]) and nodes.operand(node, 3) is None
        if not (filling and is_plain) or pads is None or pads.min() < 0:
            continue
        ends = pads.reshape(2, -1).T
        inside = np.zeros(np.where(ends.any(1), nodes.shape_of(node.inputs[0]), 1), np.float32)
        border = np.pad(inside, ends, constant_values=filling)
        padded = nodes.node_beside(node, "Pad", "zeros", *node.inputs[:2])
        addend = nodes.constant_beside(node, "border", border)
        nodes.replace(node, nodes.node_beside(node, "Add", "sum", padded, addend))
    return nodes.tidy(model)
