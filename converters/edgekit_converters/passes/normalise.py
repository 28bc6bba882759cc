"""One spelling for each idea, chosen for having an integer kernel."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from edgekit_converters.models import nodes
from edgekit_converters.models.nodes import add_constant, add_node, attribute, constant, operand
from edgekit_converters.models.operands import norm_as_affine
from edgekit_converters.models.workbench import Workbench
from edgekit_zoo.vision.open_sizes import open_sizes_of


def normalise(model: ir.Model, bench: Workbench) -> None:
    for node in list(model.graph):
        rewrite = _REWRITES.get(nodes.kind(node))
        if rewrite and node.graph is not None and nodes.is_float(node.inputs[0]):
            rewrite(model.graph, node, bench)
    nodes.tidy(model)


def _gemm(graph: ir.Graph, node: ir.Node, bench: Workbench) -> None:
    """Rewrites a ``Gemm`` as ``MatMul`` and ``Add``, and folds in a batch norm before it."""
    inputs, weight, bias = node.inputs[0], constant(node.inputs[1]), constant(operand(node, 2))
    if weight is None or attribute(node, "transA", 0) or len(nodes.variables(node)) != 1:
        return
    weight = (weight.T if attribute(node, "transB", 0) else weight) * attribute(node, "alpha", 1)
    bias = (0 if bias is None else bias * attribute(node, "beta", 1)) + np.zeros(weight.shape[1])
    norm = nodes.maker_of(node)
    if norm and nodes.kind(norm) == "BatchNormalization" and len(nodes.variables(norm)) == 1:
        gain, addend = norm_as_affine(norm)
        inputs, weight, bias = norm.inputs[0], weight * gain.T, bias + addend[0] @ weight
    name = str(node.name)
    matrix = add_constant(graph, f"{name}:weight", bench.store(weight.astype(np.float32)))
    product = nodes.like(add_node(graph, "MatMul", [inputs, matrix], name), node.outputs[0])
    product.name = f"{name}:product"
    offset = add_constant(graph, f"{name}:bias", bias.astype(np.float32))
    nodes.replace(node, add_node(graph, "Add", [product, offset], f"{name}:add"))


def _mean(graph: ir.Graph, node: ir.Node, bench: Workbench) -> None:
    axes = constant(operand(node, 1))
    if len(nodes.shape_of(node.inputs[0])) == 4 and axes is not None and set(axes % 4) == {2, 3}:
        pooled = add_node(graph, "GlobalAveragePool", node.inputs[:1], f"{node.name}:pool")
        if not attribute(node, "keepdims", 1):
            pooled.dtype = ir.DataType.FLOAT
            pooled.shape = ir.Shape([*nodes.shape_of(node.outputs[0]), 1, 1])
            pooled = add_node(graph, "Flatten", [pooled], f"{node.name}:flat")
        nodes.replace(node, pooled)


def _divide(graph: ir.Graph, node: ir.Node, bench: Workbench) -> None:
    after_product = nodes.kind(nodes.maker_of(node)) == "Mul"  # Elsewhere, the runtime may fuse it.
    if after_product and (divisor := nodes.scalar(node.inputs[1])) and 1e-30 < abs(divisor) < 1e30:
        values = np.full(nodes.shape_of(node.inputs[1]), 1 / divisor, np.float32)
        factor = add_constant(graph, f"{node.name}:inverse", values)
        nodes.replace(node, add_node(graph, "Mul", [node.inputs[0], factor], str(node.name)))


def _sequence(graph: ir.Graph, node: ir.Node, bench: Workbench) -> None:
    """Rewrites PyTorch's ``chunk`` and ``split`` as one ``Split``.

    No accelerator knows sequences.
    """
    readers, axis = node.outputs[0].consumers(), attribute(node, "axis", 0)
    places = [nodes.scalar(r.inputs[1]) if r.op_type == "SequenceAt" else None for r in readers]
    if (sizes := constant(operand(node, 1))) is None or None in places or open_sizes_of(graph):
        return
    if not sizes.ndim:
        length = nodes.shape_of(node.inputs[0])[axis]
        sizes = np.diff([*range(0, length, int(sizes)), length])
    inputs = node.inputs[0], add_constant(graph, f"{node.name}:sizes", sizes.astype(np.int64))
    pieces = [ir.Value(name=f"{node.name}:{number}") for number in range(len(sizes))]
    split = ir.node("Split", inputs, {"axis": axis}, outputs=pieces, name=f"{node.name}:split")
    graph.append(split)
    for reader, place in zip(readers, places, strict=True):
        nodes.replace(reader, pieces[int(place or 0)])


_REWRITES: dict[str, Callable[[ir.Graph, ir.Node, Workbench], None]] = {
    "Gemm": _gemm,
    "ReduceMean": _mean,
    "Div": _divide,
    "SplitToSequence": _sequence,
}
