"""Evening out the channels of tensors that will share one scale.

A channel is divided by a factor where it is made, and the weights that read it are multiplied by
the same. Weights have a scale for each output, so making it costs nothing, and neither does a
depthwise reader. With other readers, the unevenness is shared, and the weights take more of it,
because their rounding errors are compensated.

Networks with swishes need more, at the price of some ``Mul`` nodes. A swish, ``x * gate(x)``,
passes the factors on if its gate alone gets ``x`` multiplied back. And where tensors are uneven in
different ways, a ``Mul`` parts them: on the gates of a squeeze-and-excite, and between a swish and
a residual sum.
"""

from collections.abc import Iterable, Mapping, Set
from typing import cast

import numpy as np
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit_converters.calibration.samples import Sample
from edgekit_converters.models import nodes, placement
from edgekit_converters.models.graph_layers import GraphLayer, find_layers
from edgekit_converters.models.workbench import Workbench
from edgekit_converters.passes.channel_groups import Group, excitation, find_groups, residual_uses

# A channel that calibration left nearly silent may speak up later.
_MOST_GAIN = 32
#: How much of its unevenness a tensor loses, by its readers. A convolution's channels peak too
#: unsteadily from one photo to the next for more.
_FOR_MATMULS, _FOR_CONVOLUTIONS, _FOR_QUIET_DEPTHWISE = 0.7, 0.45, 0.75


def equalised(
    plain: ir.Model,
    samples: Iterable[Sample],
    bench: Workbench,
    *,
    may_add_nodes: bool,
    swishes: bool = False,
    floats: Set[str] = frozenset(),
) -> tuple[ir.Model, dict[str, Array]]:
    """Returns the new graph, and what each changed tensor must be multiplied by to give the old
    one. Tensors that only the layers in ``floats`` touch are left alone.
    """
    model = plain.clone()
    borders = _add_borders(model.graph) if swishes else {}
    groups = find_groups(model.graph, borders, may_add_nodes=may_add_nodes, swishes=swishes)
    owners = placement.owners(find_layers(model.graph))
    groups = [group for group in groups if not _touching(group, owners) <= floats]
    changed = {}
    for group, peaks in zip(groups, _peaks(model, groups, samples, bench), strict=True):
        factors = _fit_operands(group, _factors(group, peaks), bench)
        for layer in group.readers:
            weight = layer.weight().reshape(layer.groups, -1, layer.shape[1])
            columns = np.repeat(factors, layer.shape[1] * layer.groups // len(factors))
            rows = (weight * columns.reshape(layer.groups, 1, -1)).reshape(layer.shape)
            _set(layer.product, 1, layer.as_stored(rows), bench)
        for node, index, axis in (*group.makers, *((node, 1, 1) for node in group.entries)):
            values = np.asarray(nodes.constant(node.inputs[index]))
            _set(node, index, values / _along(factors, axis, values.ndim), bench)
        if group.makers or group.entries:
            for tensor in (v for v in group.tensors if v.producer() not in group.entries):
                changed[str(tensor.name)] = _along(factors, group.axis, len(nodes.shape_of(tensor)))
        else:
            tensor, name = group.tensors[0], f"{group.tensors[0].name}:even"
            inverse = nodes.add_constant(model.graph, f"{name}:factors", 1 / factors)
            even = nodes.like(nodes.add_node(model.graph, "Mul", [tensor, inverse], name), tensor)
            for layer in group.readers:
                layer.product.replace_input_with(0, even)
    for scaler in borders.values():
        if (_multipliers(scaler) == 1).all():
            scaler.outputs[0].replace_all_uses_with(cast(ir.Value, scaler.inputs[0]))
    return nodes.tidy(model), changed


def _touching(group: Group, owners: Mapping[ir.Node, str]) -> set[str]:
    near = (node for value in group.tensors for node in (value.producer(), *value.consumers()))
    return {owners[node] for node in near if node}


def _add_borders(graph: ir.Graph) -> dict[ir.Node, ir.Node]:
    borders = {}
    for node in list(graph):
        for use in residual_uses(node):
            scaler = _scale_input(*use)
            borders[scaler] = scaler
        if (index := excitation(node)) is not None:
            borders[node] = _scale_input(node, index)
    graph.sort()
    return borders


def _scale_input(node: ir.Node, index: int) -> ir.Node:
    """Puts a ``Mul`` by ones before an input. With all axes, they can follow a change of layout."""
    tensor, role = node.inputs[index], f"input{index}"
    shape = nodes.shape_of(tensor)
    ones = _along(np.ones(shape[1], np.float32), 1, len(shape))[None]
    operands = tensor, nodes.constant_beside(node, f"{role}:factors", ones)
    scaled = nodes.like(nodes.node_beside(node, "Mul", role, *operands), tensor)
    node.replace_input_with(index, scaled)
    return cast(ir.Node, scaled.producer())


def _fit_operands(group: Group, factors: Array, bench: Workbench) -> Array:
    """Multiplies the factors back for gates and exits, once they are moved to suit a ``Mul``.

    An integer kernel needs that operand exact in 8 bits. If one group has several such operands
    with different values, the others may be inexact: they then round, or stay float.
    """
    if group.entries:
        before = np.ravel(_multipliers(group.entries[0]))
        factors = before / _in_eight_bits(before / factors)
    elif group.outgoing:
        factors = _in_eight_bits(factors)
    for node in (*group.exits, *(_scale_input(gate, 0) for gate in group.gates)):
        values = _multipliers(node)
        _set(node, 1, values * _along(factors, 1, values.ndim), bench)
    return factors


def _multipliers(node: ir.Node) -> Array:
    return np.asarray(nodes.constant(node.inputs[1]))


def _in_eight_bits(factors: Array) -> Array:
    step = factors.max() / 255
    return np.asarray(np.rint(factors / step).clip(1) * step)


def _along(factors: Array, axis: int, rank: int) -> Array:
    return factors.reshape(-1, *[1] * (rank - 1 - axis % rank))


def _set(node: ir.Node, index: int, values: Array, bench: Workbench) -> None:
    stored = bench.store(values.astype(np.float32))
    node.replace_input_with(index, nodes.constant_beside(node, str(index), stored))


def _peaks(
    model: ir.Model, groups: list[Group], samples: Iterable[Sample], bench: Workbench
) -> list[Array]:
    """Returns each channel's largest magnitude that matters, in the tensors that leave each
    group.
    """
    leaving = ([*(layer.input for layer in group.readers), *group.outgoing] for group in groups)
    floors = [{str(v.name): placement.telling_range(v)[0] for v in tensors} for tensors in leaving]
    run = bench.open(model, watch=sorted(set().union(*floors)))
    peaks: list[Array] = [np.zeros(1, np.float32)] * len(groups)
    for sample in samples:
        seen = run(sample)
        for number, group in enumerate(groups):
            for name, floor in floors[number].items():
                others = tuple(np.delete(np.arange(seen[name].ndim), group.axis))
                ends = np.maximum([seen[name].min(others), seen[name].max(others)], floor)
                peaks[number] = np.maximum(peaks[number], np.abs(ends).max(axis=0))
    return peaks


def _factors(group: Group, peaks: Array) -> Array:
    def relative(values: Array) -> Array:
        typical = np.median(values[values > 0]) if values.any() else 1
        return np.asarray(np.maximum(values / typical, 1 / _MOST_GAIN))

    factors = relative(peaks)
    if dense := [layer for layer in group.readers if not layer.is_depthwise]:
        columns = [_column_peaks(layer, len(peaks)) for layer in dense]
        strength = _FOR_CONVOLUTIONS if dense[0].is_convolution else _FOR_MATMULS
        factors = factors**strength / relative(np.max(columns, axis=0)) ** (1 - strength)
    else:
        factors = np.where(factors < 1, factors**_FOR_QUIET_DEPTHWISE, factors)
    return np.where(np.isfinite(factors), factors, 1).astype(np.float32)


def _column_peaks(layer: GraphLayer, channels: int) -> Array:
    """Returns how much of their rows' range the weights of each input channel take."""
    weight = np.abs(layer.weight())
    weight /= np.maximum(weight.max(axis=1, keepdims=True), 1e-30)
    groups = layer.groups
    by_channel = weight.reshape(groups, len(weight) // groups, channels // groups, -1)
    return np.asarray(np.sqrt(np.square(by_channel.max(axis=3)).mean(axis=1)).ravel())
