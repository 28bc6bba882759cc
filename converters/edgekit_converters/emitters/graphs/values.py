"""Operators on single values, and on whole rows."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from edgekit_converters.emitters.graphs import NotLowerable
from edgekit_converters.emitters.graphs.builder import Builder
from edgekit_converters.emitters.graphs.endings import activation_from, constant_input
from edgekit_converters.emitters.graphs.masks import shape_of, span_of
from edgekit_converters.emitters.graphs.products import defers_gate
from edgekit_converters.emitters.graphs.program import UNBOUNDED, Bounds
from edgekit_converters.emitters.graphs.sizes import product
from edgekit_converters.emitters.graphs.table import SUMMARIES
from edgekit_converters.emitters.graphs.tensors import Tensor, merged_axes
from edgekit_converters.models import nodes
from edgekit_converters.models.operands import norm_as_affine

_BINARY = {"Add": "ADD", "Sum": "ADD", "Sub": "SUBTRACT", "Mul": "MULTIPLY", "Div": "DIVIDE"}
_BINARY |= {"Max": "MAXIMUM", "Min": "MINIMUM"}
_REDUCTIONS = {"ReduceSum": "SUM", "ReduceMean": "MEAN", "ReduceMax": "LARGEST"}
_ACTIVATIONS = "Relu Clip HardSigmoid HardSwish Gelu LeakyRelu PRelu Sigmoid Tanh"
_ACTIVATIONS += " Erf Exp Sqrt Abs Sin Cos"


def _activation(b: Builder, node: ir.Node) -> None:
    x = b.tensor(node.inputs[0])
    if (own := activation_from(node)) is None:
        raise NotLowerable("with computed bounds or slopes")
    slopes = [] if own.slopes is None else [b.constant(own.slopes)]
    b.tensors[own.spelling[-1].outputs[0]] = b.mapped(own.function, x, *slopes, bounds=own.bounds)
    b.fused.update(own.spelling)


def _binary(b: Builder, node: ir.Node) -> Tensor | None:
    if node.op_type == "Mul" and defers_gate(b, node):
        return None
    if node.op_type == "Add" and span_of(b, node.inputs[1]) == (0, 0):
        x = b.tensor(node.inputs[0])
        return x.broadcast(b.common_shape([x.shape, shape_of(b, node.inputs[1])]))
    return reduce(lambda x, y: b.mapped(_BINARY[node.op_type], x, y), map(b.tensor, node.inputs))


def _power(b: Builder, node: ir.Node) -> Tensor:
    x, exponent = b.tensor(node.inputs[0]), nodes.scalar(node.inputs[1])
    if exponent not in (0.5, 2, 3):
        raise NotLowerable("with this exponent")
    if exponent == 0.5:
        return b.mapped("SQRT", x)
    square = b.mapped("MULTIPLY", x, x)
    return square if exponent == 2 else b.mapped("MULTIPLY", square, x)


def _batch_norm(b: Builder, node: ir.Node) -> Tensor:
    if len(nodes.variables(node)) != 1:
        raise NotLowerable("with computed weights")
    factor, addend = map(b.constant, norm_as_affine(node))
    return b.mapped("ADD", b.mapped("MULTIPLY", b.tensor(node.inputs[0]), factor), addend)


# ---- Rows ----


def along_rows(
    b: Builder,
    summary: str,
    x: Tensor,
    axes: Sequence[int],
    bounds: Bounds = UNBOUNDED,
    **whole: Tensor,
) -> Tensor:
    """A row is all of ``axes``. A sum or the like keeps them, with a size of 1."""
    axes = sorted(axis % x.rank for axis in axes)
    order = [*(axis for axis in b.order_of(x) if axis not in axes), *axes]
    outer = [x.shape[axis] for axis in order[: -len(axes)]]
    inner = [x.shape[axis] for axis in axes]
    rows = b.with_vectors(b.reshaped(x.permuted(order), [*outer, product(inner)]))
    is_whole = summary in ("SOFTMAX", "NORM")
    out = b.fresh(rows.shape if is_whole else [*outer, 1], padded=is_whole)
    walked = [*merged_axes(outer, [out.strides[:-1], rows.strides[:-1]]), (rows.shape[-1], (1, 1))]
    b.emit_over_axes(
        "ALONG_ROWS", walked, {"out": out, "x": rows}, bounds, whole, summary=SUMMARIES[summary]
    )
    result = b.reshaped(out, [*outer, *(inner if is_whole else [1] * len(axes))])
    return result.permuted(np.argsort(order).tolist())


def _normalised(b: Builder, node: ir.Node, x: Tensor, first_axis: int, affine: bool) -> Tensor:
    shape = x.shape[first_axis:]
    if not isinstance(count := product(shape), int):
        raise NotLowerable("over open sizes")
    given = [constant_input(node, n) if affine else None for n in (1, 2)]
    gain, bias = (
        b.constant(
            np.broadcast_to(usual if own is None else own, [*map(b.usual, shape)]).reshape(count)
        )
        for own, usual in zip(given, (1, 0), strict=True)
    )
    epsilon = Bounds(nodes.attribute(node, "epsilon", 1e-5))
    return along_rows(
        b, "NORM", x, range(first_axis % x.rank, x.rank), epsilon, gain=gain, bias=bias
    )


def _layer_norm(b: Builder, node: ir.Node) -> Tensor:
    return _normalised(b, node, b.tensor(node.inputs[0]), nodes.attribute(node, "axis", -1), True)


def _instance_norm(b: Builder, node: ir.Node) -> Tensor:
    return _by_channel(b, node, _normalised(b, node, b.tensor(node.inputs[0]), 2, False))


def _group_norm(b: Builder, node: ir.Node) -> Tensor:
    x, groups = b.tensor(node.inputs[0]), nodes.attribute(node, "num_groups", 1)
    grouped = b.reshaped(x, [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    return _by_channel(b, node, b.reshaped(_normalised(b, node, grouped, 2, False), x.shape))


def _by_channel(b: Builder, node: ir.Node, x: Tensor) -> Tensor:
    for function, value in zip(("MULTIPLY", "ADD"), node.inputs[1:], strict=True):
        x = b.mapped(function, x, b.reshaped(b.tensor(value), [x.shape[1], *[1] * (x.rank - 2)]))
    return x


def _reduction(b: Builder, node: ir.Node) -> Tensor:
    x, given = b.tensor(node.inputs[0]), nodes.operand(node, 1)
    axes = [axis % x.rank for axis in b.numbers(given)] if given else []
    if not x.rank or (not axes and nodes.attribute(node, "noop_with_empty_axes", 0)):
        return x
    axes = axes or list(range(x.rank))
    result = along_rows(b, _REDUCTIONS[node.op_type], x, axes)
    kept = [
        axis for axis in range(x.rank) if axis not in axes or nodes.attribute(node, "keepdims", 1)
    ]
    return result.permuted(kept)


def _softmax(b: Builder, node: ir.Node) -> Tensor:
    return along_rows(b, "SOFTMAX", b.tensor(node.inputs[0]), [nodes.attribute(node, "axis", -1)])


RULES: dict[str, Callable[[Builder, ir.Node], Tensor | None]] = {
    **dict.fromkeys(_ACTIVATIONS.split(), _activation),
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    "Neg": lambda b, node: b.mapped("CLAMP", b.tensor(node.inputs[0]), bounds=Bounds(-1)),
    "Reciprocal": lambda b, node: b.mapped(
        "DIVIDE", b.constant(np.ones(())), b.tensor(node.inputs[0])
    ),
    "Pow": _power,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _group_norm,
    "Softmax": _softmax,
}
