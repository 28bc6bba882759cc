"""From a float graph with a shape on every tensor to a program."""

from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from edgekit_converters.emitters.graphs import (
    NotLowerable,
    masks,
    products,
    scaling,
    shaping,
    values,
)
from edgekit_converters.emitters.graphs.builder import Builder
from edgekit_converters.emitters.graphs.matrices import Rounded
from edgekit_converters.emitters.graphs.program import MOST_RANK, Program, ProgramFile
from edgekit_converters.emitters.graphs.shape_arithmetic import sizes_from
from edgekit_converters.emitters.graphs.sizes import InputSize, Open, Size
from edgekit_converters.emitters.graphs.tensors import Tensor
from edgekit_converters.models import nodes
from edgekit_converters.models.graph_layers import find_layers
from edgekit_zoo.vision.open_sizes import marked

#: A rule returns its node's output, or else has set the outputs of all that it took in.
_RULES: dict[str, Callable[[Builder, ir.Node], Tensor | None]] = {
    "Conv": products.convolution,
    "ConvTranspose": products.transposed_convolution,
    "MatMul": products.matrix_product,
    **values.RULES,
    **scaling.RULES,
    **shaping.RULES,
}
_MOST_NAMED = 5


def lower(
    model: ir.Model,
    file: ProgramFile,
    rounded: Mapping[str, Rounded],
    open_axes: Sequence[int] = (),
) -> Program:
    """Writes a program, and returns it.

    ``rounded`` has the weights of each layer that are not floats. ``open_axes`` are
    opened in the first input, beside those that are marked.
    """
    graph = model.graph
    if strange := sorted(
        {nodes.kind(node) for node in graph} - {*_RULES, *masks.OPERATORS, "Shape", "Mod"}
    ):
        raise NotLowerable(", ".join(strange[:_MOST_NAMED]))
    example: dict[InputSize, int] = {}
    b = Builder(file, program := Program(example), rounded)
    shapes = _input_shapes(graph, open_axes, example)
    for value, shape in zip(graph.inputs, shapes, strict=True):
        program.inputs.append(b.fresh(shape, padded=False))
        b.tensors[value] = program.inputs[-1]
    layers = {node: layer.name for layer in find_layers(graph) for node in layer.members}
    for node in graph:
        b.layer = layers.get(node, str(node.name))
        try:
            _lower_node(b, node)
        except NotLowerable as lack:
            raise NotLowerable(f"{node.op_type} {lack}") from None
    for value in graph.outputs:
        _check_port(value, "output")
        program.outputs.append(b.copied(b.tensor(value), padded=False))
    file.finish(program)
    return program


def _check_port(value: ir.Value, role: str) -> None:
    shape = nodes.shape_of(value)
    if not nodes.is_float(value):
        raise NotLowerable(f"{role}s of {value.dtype.name.lower() if value.dtype else 'that type'}")
    if len(shape) > MOST_RANK or 0 in shape:
        raise NotLowerable(f"{role}s of the shape {list(shape)}")


def _input_shapes(
    graph: ir.Graph, open_axes: Sequence[int], example: dict[InputSize, int]
) -> list[list[Size]]:
    """Open sizes of one name are one size. ``example`` gets the value of each."""
    shapes, named = [], dict[object, InputSize]()
    for number, value in enumerate(graph.inputs):
        _check_port(value, "input")
        measured = nodes.shape_of(value)
        names: dict[int, object] = {} if number else {axis: axis for axis in open_axes}
        names |= {axis: size.name for axis, size in marked(value).items()}
        shape: list[Size] = list(measured)
        for axis, name in names.items():
            size = named.setdefault(name, InputSize(number, axis))
            shape[axis], example[size] = Open.of(size), measured[axis]
        shapes.append(shape)
    return shapes


def _lower_node(b: Builder, node: ir.Node) -> None:
    if node in b.fused:
        return
    if (sizes := sizes_from(b, node)) is not None:
        b.sizes[node.outputs[0]] = sizes
        return
    if masks.lowers_mask(b, node):
        return
    if node.op_type not in _RULES:
        raise NotLowerable("of values")
    if any(value in b.spans and not nodes.is_float(value) for value in node.inputs):
        raise NotLowerable("on integers")
    if any(0 in nodes.shape_of(value) for value in node.outputs):
        raise NotLowerable("with an empty result")
    if result := _RULES[node.op_type](b, node):
        if tuple(map(b.usual, result.shape)) != nodes.shape_of(node.outputs[0]):
            raise NotLowerable("with these sizes")
        b.tensors[node.outputs[0]] = result
    if any(v not in b.tensors and (v.uses() or v.is_graph_output()) for v in node.outputs[1:]):
        raise NotLowerable("with several outputs")
