"""Evening out the channels of tensors that will share one scale.

A channel is divided by a factor where it is made, and the weights that read it are multiplied by
the same. Weights have a scale for each output, so making it costs nothing, and neither does a
depthwise reader. With other readers, the unevenness is shared, and the weights take more of it,
because their rounding errors are compensated.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from edgekit._arrays import Array
from edgekit_converters.graphs import nodes
from edgekit_converters.graphs.layers import GraphLayer, find_layers
from edgekit_converters.graphs.samples import Sample
from edgekit_converters.graphs.workbench import Workbench

_CHANNELWISE = {"Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool"}
_GATES = {"Sigmoid", "HardSigmoid"}
# A channel that calibration left nearly silent may speak up later.
_MOST_GAIN = 32
_STRENGTH = 0.7


@dataclass
class _Group:
    """Tensors that must share their factors."""

    axis: int
    tensors: list[ir.Value]
    readers: list[GraphLayer] = field(default_factory=list)
    #: Constants to divide, as a node, its input and the axis. Without any, a ``Mul`` is added.
    makers: list[tuple[ir.Node, int, int]] = field(default_factory=list)


def equalised(
    plain: ir.Model, samples: Iterable[Sample], bench: Workbench, *, may_add_nodes: bool
) -> tuple[ir.Model, dict[str, Array]]:
    """The new graph, and what each changed tensor must be multiplied by to give the old one."""
    model = plain.clone()
    groups = _find_groups(model.graph, may_add_nodes)
    changed = {}
    for group, peaks in zip(groups, _peaks(model, groups, samples, bench), strict=True):
        factors = _factors(group, peaks)
        for layer in group.readers:
            weight = layer.weight().reshape(layer.groups, -1, layer.shape[1])
            columns = np.repeat(factors, layer.shape[1] * layer.groups // len(factors))
            rows = (weight * columns.reshape(layer.groups, 1, -1)).reshape(layer.shape)
            _set(layer.product, 1, layer.as_stored(rows), bench)
        for node, index, axis in group.makers:
            values = np.asarray(nodes.constant(node.inputs[index]))
            _set(node, index, values / _along(factors, axis, values.ndim), bench)
        if group.makers:
            for tensor in group.tensors:
                changed[str(tensor.name)] = _along(factors, group.axis, len(nodes.shape_of(tensor)))
        else:
            tensor, name = group.tensors[0], f"{group.tensors[0].name}:even"
            inverse = nodes.add_constant(model.graph, f"{name}:factors", 1 / factors)
            even = nodes.like(nodes.add_node(model.graph, "Mul", [tensor, inverse], name), tensor)
            for layer in group.readers:
                layer.product.replace_input_with(0, even)
    return nodes.tidy(model), changed


def _along(factors: Array, axis: int, rank: int) -> Array:
    return factors.reshape(-1, *[1] * (rank - 1 - axis % rank))


def _set(node: ir.Node, index: int, values: Array, bench: Workbench) -> None:
    assert node.graph is not None
    stored = bench.store(values.astype(np.float32))
    node.replace_input_with(index, nodes.add_constant(node.graph, f"{node.name}:{index}", stored))


def _find_groups(graph: ir.Graph, may_add_nodes: bool) -> list[_Group]:
    layers = {layer.product: layer for layer in find_layers(graph)}
    groups: list[_Group] = []
    seen: set[ir.Value] = set()
    for layer in layers.values():
        if layer.input in seen:
            continue
        group = _Group(1 if layer.is_convolution else -1, [layer.input])
        if not _grow(group, layers):
            if layer.is_convolution or not may_add_nodes:
                continue
            readers = [layers[node] for node in layer.input.consumers() if node in layers]
            group = _Group(-1, [layer.input], [r for r in readers if not r.is_convolution])
        groups.append(group)
        seen.update(group.tensors)
    return groups


def _carried(node: ir.Node, axis: int) -> list[ir.Value]:
    """The inputs whose factors come out unchanged."""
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


def _grow(group: _Group, layers: dict[ir.Node, GraphLayer]) -> bool:
    """Whether every node around the group can take the factors."""
    if len(nodes.shape_of(group.tensors[0])) == 2:
        group.axis = 1
    for tensor in group.tensors:  # It grows on the way.
        last = group.axis in (-1, len(nodes.shape_of(tensor)) - 1)
        if (maker := tensor.producer()) is None or tensor.is_graph_output():
            return False
        neighbours = list(_carried(maker, group.axis))
        if not neighbours:
            if not (constants := _made_by(maker, layers, group.axis, last)):
                return False
            group.makers += constants
        for node in tensor.consumers():
            if (layer := layers.get(node)) and (group.axis == 1 if layer.is_convolution else last):
                group.readers.append(layer)
            elif tensor in _carried(node, group.axis):
                neighbours.append(node.outputs[0])
            else:
                return False
        group.tensors += [v for v in dict.fromkeys(neighbours) if v not in group.tensors]
    return True


def _made_by(
    node: ir.Node, layers: dict[ir.Node, GraphLayer], axis: int, last: bool
) -> list[tuple[ir.Node, int, int]]:
    constants = [
        n for n, value in enumerate(node.inputs) if value and value.const_value is not None
    ]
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


def _peaks(
    model: ir.Model, groups: list[_Group], samples: Iterable[Sample], bench: Workbench
) -> list[Array]:
    """Each channel's largest magnitude, in the tensors that layers read."""
    read = [{str(layer.input.name) for layer in group.readers} for group in groups]
    run = bench.open(model, watch=sorted(set().union(*read)))
    peaks: list[Array] = [np.zeros(1, np.float32)] * len(groups)
    for sample in samples:
        seen = run(sample)
        for number, group in enumerate(groups):
            for name in read[number]:
                others = tuple(np.delete(np.arange(seen[name].ndim), group.axis))
                peaks[number] = np.maximum(peaks[number], np.abs(seen[name]).max(axis=others))
    return peaks


def _factors(group: _Group, peaks: Array) -> Array:
    def relative(values: Array) -> Array:
        typical = np.median(values[values > 0]) if values.any() else 1
        return np.asarray(np.maximum(values / typical, 1 / _MOST_GAIN))

    factors = relative(peaks)
    if dense := [layer for layer in group.readers if not layer.is_depthwise]:
        columns = [_column_peaks(layer, len(peaks)) for layer in dense]
        factors = factors**_STRENGTH / relative(np.max(columns, axis=0)) ** (1 - _STRENGTH)
    return np.where(np.isfinite(factors), factors, 1).astype(np.float32)


def _column_peaks(layer: GraphLayer, channels: int) -> Array:
    """For each input channel, how much of their rows' range its weights take."""
    weight = np.abs(layer.weight())
    weight /= np.maximum(weight.max(axis=1, keepdims=True), 1e-30)
    by_channel = weight.reshape(
        layer.groups, len(weight) // layer.groups, channels // layer.groups, -1
    )
    return np.asarray(np.sqrt(np.square(by_channel.max(axis=3)).mean(axis=1)).ravel())
