"""A graph as layers: each is a product with a weight, and the nodes that follow it."""

import math
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from edgekit.bundle.manifest import LayerRecord
from edgekit.common.arrays import Array
from edgekit_converters.models import nodes


@dataclass(frozen=True)
class GraphLayer:
    product: ir.Node
    #: The layer's nodes in running order, the product included.
    members: list[ir.Node] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.product.name)

    @property
    def is_convolution(self) -> bool:
        return self.product.op_type == "Conv"

    @property
    def input(self) -> ir.Value:
        assert self.product.inputs[0] is not None
        return self.product.inputs[0]

    @property
    def groups(self) -> int:
        return int(nodes.attribute(self.product, "group", 1))

    @property
    def shape(self) -> tuple[int, int]:
        """Outputs, and the inputs that each of them sums."""
        stored = nodes.shape_of(self.product.inputs[1])
        return (stored[0], math.prod(stored[1:])) if self.is_convolution else (stored[1], stored[0])

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.groups == self.shape[0] == nodes.shape_of(self.input)[1]

    @property
    def is_pointwise(self) -> bool:
        """Says whether it multiplies each position's channels by one matrix."""
        if not self.is_convolution:
            return True
        kernel = nodes.shape_of(self.product.inputs[1])[2:]
        same = nodes.shape_of(self.input)[2:] == nodes.shape_of(self.product.outputs[0])[2:]
        plain = same and not any(nodes.attribute(self.product, "pads", ()))
        return self.groups == 1 and kernel == (1, 1) and plain

    @property
    def macs(self) -> int:
        return math.prod(nodes.shape_of(self.product.outputs[0])) * self.shape[1]

    def weight(self) -> Array:
        """Returns a row for each output."""
        stored = np.asarray(nodes.constant(self.product.inputs[1]))
        return stored.reshape(self.shape) if self.is_convolution else stored.T

    def as_stored(self, rows: Array) -> Array:
        stored = nodes.shape_of(self.product.inputs[1])
        return rows.reshape(stored) if self.is_convolution else np.ascontiguousarray(rows.T)

    @property
    def bias_node(self) -> ir.Node | None:
        """Returns the ``Add`` that gives a ``MatMul`` its bias."""
        adder = nodes.only_consumer(self.product.outputs[0])
        return adder if not self.is_convolution and bias_of(adder, self.shape[0]) else None

    def bias(self) -> Array:
        adder = self.bias_node
        for value in adder.inputs if adder else self.product.inputs[2:]:
            if (bias := nodes.constant(value)) is not None:
                return bias
        return np.zeros(self.shape[0], np.float32)

    def record(self) -> LayerRecord:
        inside = set(self.members)
        read = [v for node in self.members for v in nodes.variables(node)]
        made = [v for node in self.members for v in node.outputs]
        return LayerRecord(
            name=self.name,
            shape=self.shape,
            bits=32,
            inputs=list(dict.fromkeys(str(v.name) for v in read if v.producer() not in inside)),
            outputs=[
                str(v.name) for v in made if v.is_graph_output() or set(v.consumers()) - inside
            ],
        )


def bias_of(adder: ir.Node | None, width: int) -> ir.Value | None:
    """Returns the constant vector that a node adds, if it is such an ``Add``."""
    inputs = adder.inputs if adder and nodes.kind(adder) == "Add" else ()
    constants = [value for value in inputs if value and value.const_value is not None]
    return constants[0] if list(map(nodes.shape_of, constants)) == [(width,)] else None


def _is_product(node: ir.Node) -> bool:
    if nodes.kind(node) not in ("Conv", "MatMul") or not nodes.is_float(node.inputs[0]):
        return False
    weight = nodes.shape_of(node.inputs[1])
    weighted = nodes.variables(node) == [node.inputs[0]] and 0 not in weight
    return weighted and (node.op_type == "Conv" or len(weight) == 2)


def find_layers(graph: ir.Graph) -> list[GraphLayer]:
    """Groups the nodes into layers.

    A node joins the latest layer that it reads from. Those before any join the first.
    """
    layers: list[GraphLayer] = []
    place: dict[ir.Node | None, int] = {None: 0}
    for node in graph:
        if _is_product(node):
            place[node] = len(layers)
            layers.append(GraphLayer(node))
        else:
            place[node] = max((place[v.producer()] for v in nodes.variables(node)), default=0)
    for node in graph if layers else ():
        layers[place[node]].members.append(node)
    return layers
