"""Sizes that stay open until a graph runs.

Passes need a number for every size. So an input keeps its example's shape, and the name of an open
size is that dimension's denotation. The sizes are opened whenever the graph is saved.
"""

from collections.abc import Mapping

import onnx
import onnx_ir as ir

from edgekit_converters.models import nodes


def names_of(value: ir.Value) -> list[str | None]:
    """Returns the name of each size that is open."""
    shape = value.shape or ir.Shape([])
    return [shape.get_denotation(axis) or None for axis in range(len(shape))]


def has_open_sizes(graph: ir.Graph) -> bool:
    return any(any(names_of(value)) for value in graph.inputs)


def mark(value: ir.Value, names: Mapping[int, str]) -> None:
    """Marks these axes of an input as open."""
    sizes = nodes.shape_of(value)
    value.shape = ir.Shape(sizes, denotations=[names.get(axis) for axis in range(len(sizes))])


def open_up(proto: onnx.ModelProto) -> None:
    """Opens the marked sizes, and forgets every shape that followed from their examples."""
    sizes = (size for port in proto.graph.input for size in port.type.tensor_type.shape.dim)
    if marked := [size for size in sizes if size.denotation]:
        for size in marked:
            size.dim_param = size.denotation
        del proto.graph.value_info[:]
        for port in proto.graph.output:
            for size in port.type.tensor_type.shape.dim:
                size.Clear()
