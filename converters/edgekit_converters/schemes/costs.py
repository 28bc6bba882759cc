"""A fixed model of a graph's time, so that a conversion chooses the same layers on any machine.

The unit is the time of one wide multiply-accumulate in a dense layer. The figures are round numbers
from profiles of MobileNets on x86. Only their proportions matter.
"""

import math
from collections.abc import Iterable, Set
from dataclasses import dataclass

import onnx_ir as ir

from edgekit_converters.models import nodes, placement
from edgekit_converters.models.graph_layers import GraphLayer, find_layers

_DEPTHWISE_MAC = 4
#: Reading a weight from memory, which is all that a layer with one position does.
_WEIGHT = 20
#: A narrow product's share of a wide one's time. Dot products need many channels to sum.
_NARROW_DENSE, _NARROW_THIN, _THIN_CHANNELS = 0.45, 0.9, 4


@dataclass(frozen=True)
class ValueCosts:
    """What a runtime takes for each value of a tensor."""

    #: To change its type, with any change of layout that goes with that.
    change: float = 4
    #: To compute it in a node that is no product.
    narrow: float = 1
    wide: float = 2


@dataclass(frozen=True)
class _Tensor:
    change: float
    #: For its maker and each reader, the layer with which that is narrow. ``None`` is always wide.
    ends: frozenset[str | None]


class CostModel:
    def __init__(
        self,
        graph: ir.Graph,
        narrow_nodes: Set[ir.Node],
        costs: ValueCosts,
        *,
        gives_floats: Set[str] = frozenset(),
        only_for_narrow: Set[str] = frozenset(),
    ) -> None:
        """``narrow_nodes`` are those that are narrow if their layer is.

        ``only_for_narrow`` names the nodes that a wide layer does without.
        """
        layers = find_layers(graph)
        owners = placement.owners(layers)
        narrow_with: dict[ir.Node | None, str] = {node: owners[node] for node in narrow_nodes}
        self._savings = {layer.name: _product_saving(layer) for layer in layers}
        products = {layer.product for layer in layers}
        for node in (node for node in graph if node in narrow_nodes and node not in products):
            if nodes.kind(node) not in placement.MOVERS and not placement.is_absorbed(node):
                wide = 0 if node.name in only_for_narrow else costs.wide
                self._savings[owners[node]] += (wide - costs.narrow) * _size(node.outputs[0])

        self._tensors: dict[str | None, list[_Tensor]] = {name: [] for name in self._savings}
        for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
            maker = None if nodes.kind(value.producer()) in gives_floats else value.producer()
            ends = [maker, *value.consumers(), *([None] if value.is_graph_output() else [])]
            tensor = _Tensor(costs.change * _size(value), frozenset(map(narrow_with.get, ends)))
            for name in tensor.ends - {None}:
                self._tensors[name].append(tensor)

    def of_widening(self, names: Iterable[str], wide: Set[str]) -> float:
        """Returns the time that these layers add if they join the ``wide`` ones.

        It is negative if that saves more than it costs.
        """
        names = list(names)
        around = {id(tensor): tensor for name in names for tensor in self._tensors[name]}

        def changes(also: Iterable[str]) -> float:
            def is_mixed(tensor: _Tensor) -> bool:
                return len({end is None or end in wide or end in also for end in tensor.ends}) > 1

            return sum(tensor.change for tensor in around.values() if is_mixed(tensor))

        return sum(self._savings[name] for name in names) + changes(names) - changes(())


def _size(value: ir.Value) -> int:
    return math.prod(nodes.shape_of(value)) if nodes.is_float(value) else 0


def _product_saving(layer: GraphLayer) -> float:
    wide = layer.macs * (_DEPTHWISE_MAC if layer.is_depthwise else 1)
    wide += _WEIGHT * math.prod(layer.shape)
    is_thin = layer.is_convolution and nodes.shape_of(layer.product.inputs[1])[1] <= _THIN_CHANNELS
    return wide * (1 - (_NARROW_THIN if is_thin else _NARROW_DENSE))
