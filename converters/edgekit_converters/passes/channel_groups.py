"""The tensors of a graph whose channels can only be rescaled together."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from edgekit_converters.models import nodes, placement
from edgekit_converters.models.graph_layers import GraphLayer, find_layers

_CHANNELWISE = {"Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool"}
_GATES = {"Sigmoid", "HardSigmoid"}


@dataclass
class Group:
    """Tensors that share their channels' factors, and the nodes around them.

    Without makers or entries, it is one tensor, which needs a ``Mul`` for its readers.
    """

    axis: int
    tensors: list[ir.Value]
    readers: list[GraphLayer] = field(default_factory=list)
    #: Constants to divide, as a node, its input and the axis.
    makers: list[tuple[ir.Node, int, int]] = field(default_factory=list)
    #: The gates of its swishes. Each needs its input multiplied back.
    gates: list[ir.Node] = field(default_factory=list)
    #: The ``Mul`` nodes of the borders where it begins, and where it ends.
    entries: list[ir.Node] = field(default_factory=list)
    exits: list[ir.Node] = field(default_factory=list)
    #: What its gates and exits read.
    outgoing: list[ir.Value] = field(default_factory=list)


def find_groups(
    graph: ir.Graph, borders: Mapping[ir.Node, ir.Node], *, may_add_nodes: bool, swishes: bool
) -> list[Group]:
    """Finds the groups that can be rescaled.

    A border is a node whose output a certain ``Mul`` by constants can rescale.
    """
    layers = {layer.product: layer for layer in find_layers(graph)}
    groups: list[Group] = []
    seen: set[ir.Value] = set()
    for layer in layers.values():
        if layer.input in seen:
            continue
        group = Group(1 if layer.is_convolution else -1, [layer.input])
        if not _grow(group, layers, borders, swishes and layer.is_convolution):
            if layer.is_convolution or not may_add_nodes:
                continue
            readers = [layers[node] for node in layer.input.consumers() if node in layers]
            group = Group(-1, [layer.input], [r for r in readers if not r.is_convolution])
        groups.append(group)
        seen.update(group.tensors)
    return groups


def residual_uses(node: ir.Node) -> list[tuple[ir.Node, int]]:
    """Returns the sums that read this swish, and at which input, if a convolution reads it too."""
    if not any(map(placement.swish_gate, nodes.variables(node))) or nodes.kind(node) != "Mul":
        return []
    uses = node.outputs[0].uses()
    shared = {nodes.kind(reader) for reader, _ in uses} == {"Conv", "Add"}
    return [(reader, index) for reader, index in uses if shared and nodes.kind(reader) == "Add"]


def excitation(node: ir.Node) -> int | None:
    """Returns the index of the input with the gates, if the node multiplies a feature map by one
    gate for each channel.
    """
    if nodes.kind(node) != "Mul" or not (gated := _carried(node, 1)):
        return None
    index, whole = 1 - node.inputs.index(gated[0]), nodes.shape_of(gated[0])
    return index if nodes.shape_of(node.inputs[index]) == (*whole[:2], 1, 1) != whole else None


def _carried(node: ir.Node, axis: int) -> list[ir.Value]:
    """Returns the inputs whose factors come out unchanged."""
    inputs, op = nodes.variables(node), nodes.kind(node)
    shapes = [nodes.shape_of(value) for value in (*inputs, node.outputs[0])]
    if op in ("Flatten", "Reshape") and len(inputs) == 1:
        return inputs if shapes[0] == (*shapes[1], 1, 1) and len(shapes[1]) == 2 else []
    if op in _CHANNELWISE and (axis == 1 or op.endswith("Relu")):
        return inputs
    if op == "Add" and len(inputs) == 2 and len(set(shapes)) == 1:
        return inputs
    if op == "Mul" and len(inputs) == 2:
        gated = [value for value in inputs if nodes.kind(value.producer()) not in _GATES]
        return gated if len(gated) == 1 and nodes.shape_of(gated[0]) == shapes[-1] else []
    return []


def _grow(
    group: Group,
    layers: dict[ir.Node, GraphLayer],
    borders: Mapping[ir.Node, ir.Node],
    swishes: bool,
) -> bool:
    """Says whether every node around the group can take the factors."""
    if len(nodes.shape_of(group.tensors[0])) == 2:
        group.axis = 1
    borders = borders if group.axis == 1 else {}
    for tensor in group.tensors:  # The list grows on the way.
        last = group.axis in (-1, len(nodes.shape_of(tensor)) - 1)
        if (maker := tensor.producer()) is None or tensor.is_graph_output():
            return False
        neighbours = []
        if maker in borders:
            group.entries.append(borders[maker])
        elif not (neighbours := _carried(maker, group.axis)):
            if not (constants := _made_by(maker, layers, group.axis, last)):
                return False
            group.makers += constants
        for node in tensor.consumers():
            if (layer := layers.get(node)) and (group.axis == 1 if layer.is_convolution else last):
                group.readers.append(layer)
            elif node in borders:
                group.exits.append(borders[node])
                group.outgoing.append(tensor)
            elif tensor in _carried(node, group.axis):
                neighbours.append(node.outputs[0])
            elif swishes and node is placement.swish_gate(tensor):
                group.gates.append(node)
                group.outgoing.append(tensor)
            else:
                return False
        group.tensors += [v for v in dict.fromkeys(neighbours) if v not in group.tensors]
    return True


def _made_by(
    node: ir.Node, layers: dict[ir.Node, GraphLayer], axis: int, last: bool
) -> list[tuple[ir.Node, int, int]]:
    constants = [n for n, value in enumerate(node.inputs) if nodes.is_constant(value)]
    if node in layers and (axis == 1 if layers[node].is_convolution else last):
        return [(node, index, 0 if node.op_type == "Conv" else -1) for index in constants]
    if not last or len(nodes.variables(node)) != 1:
        return []
    if nodes.kind(node) == "LayerNormalization":
        width = nodes.shape_of(node.outputs[0])[-1:]
        whole = all(nodes.shape_of(node.inputs[index]) == width for index in constants)
        return [(node, index, -1) for index in constants] if whole else []
    product = nodes.variables(node)[0].producer()
    if product in layers and layers[product].bias_node is node:
        return [(product, 1, -1), (node, constants[0], -1)]
    return []
