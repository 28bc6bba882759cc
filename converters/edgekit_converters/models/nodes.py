"""Small questions about a graph's nodes, and small changes to them."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from edgekit.common.arrays import Array


def kind(node: ir.Node | None) -> str:
    """Returns the operator, with its domain unless that is ONNX's own."""
    if node is None:
        return ""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def attribute(node: ir.Node, name: str, default: Any) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def inside(node: ir.Node) -> list[ir.Node]:
    """Returns the nodes in the branches of an ``If``, or in the body of a loop, at any depth."""
    graphs = (a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH)
    return [inner for graph in graphs for inner in graph.all_nodes()]


def is_constant(value: ir.Value | None) -> bool:
    return value is not None and value.const_value is not None


def variables(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and value.const_value is None]


def is_float(value: ir.Value | None) -> bool:
    return value is not None and value.dtype == ir.DataType.FLOAT


def shape_of(value: ir.Value | None) -> tuple[int, ...]:
    return () if value is None or value.shape is None else tuple(value.shape.numpy())


def constant(value: ir.Value | None) -> Array | None:
    if value is None or (tensor := value.const_value) is None:
        return None
    return values_of(tensor)


def values_of(tensor: ir.TensorProtocol | Array) -> Array:
    if isinstance(tensor, ir.ExternalTensor):  # A mapped file would count as memory in use.
        dtype, offset = tensor.dtype.numpy(), tensor.offset or 0
        flat = np.fromfile(tensor.path, dtype, tensor.size, offset=offset)
        return flat.reshape(tensor.shape.numpy())
    return tensor if isinstance(tensor, np.ndarray) else tensor.numpy()


def scalar(value: ir.Value | None) -> float | None:
    if value is None or value.const_value is None or value.const_value.size != 1:
        return None
    return float(value.const_value.numpy().item())


def only_consumer(value: ir.Value) -> ir.Node | None:
    consumers = value.consumers()
    return consumers[0] if len(consumers) == 1 and not value.is_graph_output() else None


def add_constant(graph: ir.Graph, name: str, values: Any) -> ir.Value:
    """Adds a constant to the graph. ``values`` is an array, or a tensor that is already on disk."""
    tensor = values if isinstance(values, ir.ExternalTensor) else ir.tensor(np.asarray(values))
    while name in graph.initializers:
        name += "'"
    value = ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
    graph.register_initializer(value)
    return value


def add_node(
    graph: ir.Graph, op: str, inputs: Sequence[ir.Value | None], name: str, **attributes: Any
) -> ir.Value:
    """Adds a node, and returns its output.

    The node and its output share the name. It goes last, until the graph is sorted.
    """
    domain, _, bare = op.rpartition(".")
    output = ir.Value(name=name)
    graph.append(ir.node(bare, inputs, attributes, domain=domain, outputs=[output], name=name))
    return output


def node_beside(near: ir.Node, op: str, role: str, *inputs: ir.Value | None) -> ir.Value:
    """Adds a node to the graph of ``near``, and names it after that."""
    return add_node(cast(ir.Graph, near.graph), op, inputs, f"{near.name}:{role}")


def constant_beside(near: ir.Node, role: str, values: Any) -> ir.Value:
    return add_constant(cast(ir.Graph, near.graph), f"{near.name}:{role}", values)


def maker_of(node: ir.Node) -> ir.Node | None:
    """Returns the node that makes this one's first input."""
    return node.inputs[0].producer() if node.inputs[0] else None


def like(value: ir.Value, other: ir.Value | None) -> ir.Value:
    assert other is not None
    value.type, value.shape = other.type, other.shape
    return value


def replace(node: ir.Node, result: ir.Value) -> None:
    """Removes a node. ``result`` takes the place and the name of the node's output."""
    old, graph = node.outputs[0], node.graph
    assert graph is not None
    like(result, old).name = old.name
    old.replace_all_uses_with(result, replace_graph_outputs=True)
    graph.remove(node, safe=True)


def tidy(model: ir.Model) -> ir.Model:
    model.graph.sort()
    common.RemoveUnusedNodesPass()(model)
    common.NameFixPass()(model)
    return model
