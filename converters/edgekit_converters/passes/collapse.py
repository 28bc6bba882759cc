"""Collapsing convolutions with nothing but sums between them into one.

SESR trains each convolution as a wide one and a 1 x 1 one, with a residual. RepVGG trains it as
parallel branches. Both are linear, so one kernel computes the same. A merge is made only where it
is exact, also at the picture's edges, and takes no more arithmetic.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit_converters.models import nodes
from edgekit_converters.models.operands import Window, norm_as_affine
from edgekit_converters.models.workbench import Workbench


@dataclass(frozen=True)
class _Convolution:
    source: ir.Value
    #: The node that the merged one is named after. A residual has none.
    node: ir.Node | None
    weight: Array
    bias: Array
    groups: int = 1
    strides: tuple[int, ...] = (1, 1)
    #: Top, left, bottom and right.
    pads: tuple[int, ...] = (0, 0, 0, 0)

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(self.weight.shape[2:])


def collapse(model: ir.Model, bench: Workbench) -> None:
    """Goes through the graph in running order, so that a merged node can merge again."""
    for node in list(model.graph):
        merge = {"Conv": _chained, "Add": _summed}.get(nodes.kind(node))
        if merge and (merged := merge(node)):
            _write(merged, node, bench)
    nodes.tidy(model)


def _read(node: ir.Node | None) -> _Convolution | None:
    if node is None or nodes.kind(node) != "Conv" or not nodes.is_float(node.inputs[0]):
        return None
    is_plain = nodes.attribute(node, "auto_pad", "NOTSET") in ("NOTSET", "VALID")
    if nodes.variables(node) != [node.inputs[0]] or len(nodes.shape_of(node.inputs[1])) != 4:
        return None
    window, weight = Window.of(node), np.asarray(nodes.constant(node.inputs[1]), float)
    if not is_plain or window.dilations != [1, 1]:
        return None
    bias = nodes.constant(nodes.operand(node, 2))
    return _Convolution(
        nodes.variables(node)[0],
        node,
        weight,
        np.zeros(len(weight)) if bias is None else bias,
        nodes.attribute(node, "group", 1),
        tuple(window.strides),
        (*window.before, *window.after),
    )


def _only_for(reader: ir.Node, value: ir.Value | None) -> ir.Node | None:
    """Returns the node that makes the value, if nothing else reads it."""
    return (
        value.producer()
        if value and len(value.uses()) == 1 and nodes.only_consumer(value) is reader
        else None
    )


def _chained(node: ir.Node) -> _Convolution | None:
    first = _read(_only_for(node, node.inputs[0]))
    if first is None or (second := _read(node)) is None or {first.groups, second.groups} != {1}:
        return None
    if second.kernel == (1, 1) and second.strides == (1, 1) and not any(second.pads):
        window = first
    # Padding after a bias is not the same as padding before it.
    elif (
        first.kernel == first.strides == (1, 1)
        and not any(first.pads)
        and not (any(second.pads) and first.bias.any())
    ):
        window = second
    else:
        return None
    places = [math.prod(nodes.shape_of(value)[2:]) for value in (second.source, node.outputs[0])]
    merged_size = len(second.weight) * first.weight.shape[1] * math.prod(window.kernel)
    if places[1] * merged_size > places[0] * first.weight.size + places[1] * second.weight.size:
        return None
    # One of the two kernels has a single place, which broadcasts.
    weight = np.einsum("om...,mi...->oi...", second.weight, first.weight)
    bias = second.bias + second.weight.sum(axis=(2, 3)) @ first.bias
    return replace(window, source=first.source, node=first.node, weight=weight, bias=bias)


def _summed(node: ir.Node) -> _Convolution | None:
    shape = nodes.shape_of(node.outputs[0])
    if len(shape) != 4 or [nodes.shape_of(value) for value in nodes.variables(node)] != [shape] * 2:
        return None
    for left, right in (node.inputs, node.inputs[::-1]):
        if (main := _read(_only_for(node, left))) and (other := _branch(node, right, main)):
            # The smaller kernel must lie inside the larger, wherever that is on the picture.
            spare = np.subtract(main.pads, other.pads).reshape(2, 2)
            fits = spare.min() >= 0 and tuple(spare.sum(axis=0) + other.kernel) == main.kernel
            if fits and (other.groups, other.strides) == (main.groups, main.strides):
                weight = main.weight + np.pad(other.weight, [(0, 0), (0, 0), *spare.T])
                return replace(main, weight=weight, bias=main.bias + other.bias)
    return None


def _branch(adder: ir.Node, value: ir.Value | None, main: _Convolution) -> _Convolution | None:
    """Reads an addend as a convolution of the tensor that ``main`` reads."""
    maker, (channels, width) = _only_for(adder, value), main.weight.shape[:2]
    if value is main.source:
        gains, bias = np.ones(channels), np.zeros(channels)
    elif maker is None or nodes.variables(maker) != [main.source]:
        return None
    elif nodes.kind(maker) == "BatchNormalization":
        gains, bias = (np.ravel(each) for each in norm_as_affine(maker))
    else:
        return _read(maker)
    diagonal = np.eye(width)[np.arange(channels) % width] * gains[:, None]
    return _Convolution(main.source, None, diagonal[..., None, None], bias, main.groups)


def _write(merged: _Convolution, last: ir.Node, bench: Workbench) -> None:
    first, graph = merged.node, last.graph
    assert first is not None and graph is not None
    weight, bias = (
        nodes.constant_beside(first, role, bench.store(values.astype(np.float32)))
        for role, values in (("weight", merged.weight), ("bias", merged.bias))
    )
    window = {"group": merged.groups, "strides": list(merged.strides), "pads": list(merged.pads)}
    result = nodes.add_node(graph, "Conv", [merged.source, weight, bias], str(first.name), **window)
    makers = [value.producer() for value in nodes.variables(last) if value is not merged.source]
    nodes.replace(last, result)
    graph.remove(filter(None, makers), safe=True)
