"""ONNX's operators without weights in PyTorch, spelled so that delegates take them."""

import math
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from edgekit_converters.models import operands
from edgekit_converters.models.nodes import attribute, shape_of
from edgekit_converters.models.operands import Window


def padded(window: Window, values: Tensor, fill: float = 0) -> tuple[Tensor, list[int]]:
    """Pads unevenly here, and returns the padding that is left to the operator.

    PyTorch's own padding is the same on both sides.
    """
    if window.before == window.after:
        return values, window.before
    (top, left), (bottom, right) = window.before, window.after
    return functional.pad(values, [left, right, top, bottom], value=fill), [0, 0]


def _pool(node: ir.Node, values: Tensor) -> Tensor:
    window = Window.of(node)
    if node.op_type == "MaxPool":
        values, pads = padded(window, values, -math.inf)
        return functional.max_pool2d(values, window.kernel, window.strides, pads, window.dilations)
    if window.before != window.after:
        raise operands.untranslatable(node, "uneven padding")
    counted = bool(attribute(node, "count_include_pad", 0)) and any(window.before)
    return functional.avg_pool2d(
        values, window.kernel, window.strides, window.before, False, counted
    )


def _cut(node: ir.Node, values: Tensor) -> list[Tensor]:
    """XNNPACK has slices, and no split."""
    pieces = []
    for cuts, output in zip(operands.slices(node), node.outputs, strict=True):
        piece = values
        for axis, cut in enumerate(cuts):
            if (cut.start, cut.stop, cut.step) != (0, values.shape[axis], 1):
                piece = torch.ops.aten.slice(piece, axis, cut.start, cut.stop, cut.step)
        pieces.append(_reshaped(piece, shape_of(output)))
    return pieces


def _reshaped(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    return values if values.shape == shape else values.reshape(shape)


def _pad(node: ir.Node, values: Tensor) -> Tensor:
    sizes, fill = operands.padding(node)
    flat = [size for pair in reversed(sizes) for size in pair]
    return functional.pad(values, flat, value=fill) if any(flat) else values


def _product(node: ir.Node, left: Tensor, right: Tensor) -> Tensor:
    """``matmul`` would export with an ``expand``, which ends a partition."""
    if left.ndim < 3 or left.shape[:-2] != right.shape[:-2]:
        return left @ right
    flat = (_reshaped(x, (math.prod(x.shape[:-2]), *x.shape[-2:])) for x in (left, right))
    return _reshaped(torch.bmm(*flat), shape_of(node.outputs[0]))


def _resize(node: ir.Node, values: Tensor) -> Tensor:
    mode, aligned = operands.resizing(node)
    corners = aligned if mode == "bilinear" else None
    return functional.interpolate(values, shape_of(node.outputs[0])[2:], None, mode, corners)


def _layer_norm(node: ir.Node, values: Tensor, gain: Tensor, bias: Tensor | None = None) -> Tensor:
    shape = values.shape[attribute(node, "axis", -1) :]
    return functional.layer_norm(values, shape, gain, bias, attribute(node, "epsilon", 1e-5))


def _hard_sigmoid(node: ir.Node, values: Tensor) -> Tensor:
    """Delegates know ``relu6``, and not a clamp to 1."""
    slope, middle = (6 * attribute(node, *pair) for pair in (("alpha", 0.2), ("beta", 0.5)))
    scaled = values if math.isclose(slope, 1, rel_tol=1e-6) else values * slope
    return functional.relu6(scaled + middle) * (1 / 6)


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda node, *values: function(*values)


_NAMESAKES = ("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Exp", "Erf", "Tanh", "Relu", "Sigmoid")

#: These take the node and all of its operands.
OF_ALL: dict[str, Callable[..., Any]] = {
    "Concat": lambda node, *values: torch.cat(values, attribute(node, "axis", 0)),
    "LayerNormalization": _layer_norm,
    "MatMul": _product,
}
OF_ALL |= {name: _plain(getattr(torch, name.lower())) for name in _NAMESAKES}
#: These take the node and its first operand.
OF_FIRST: dict[str, Callable[[ir.Node, Tensor], Any]] = {
    **dict.fromkeys(operands.RESHAPES, lambda node, x: _reshaped(x, shape_of(node.outputs[0]))),
    **dict.fromkeys(("Slice", "Split", "Gather"), _cut),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    "Clip": lambda node, x: functional.hardtanh(x, *operands.clip_ends(node)),
    "Gelu": lambda node, x: functional.gelu(x, approximate=attribute(node, "approximate", "none")),
    "GlobalAveragePool": lambda node, x: x.mean(*operands.reduced(node)),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _plain(functional.hardswish),
    "Identity": lambda node, x: x,
    "LeakyRelu": lambda node, x: functional.leaky_relu(x, attribute(node, "alpha", 0.01)),
    "Pad": _pad,
    "ReduceMean": lambda node, x: x.mean(*operands.reduced(node)),
    "ReduceSum": lambda node, x: x.sum(*operands.reduced(node)),
    "Resize": _resize,
    "Softmax": lambda node, x: x.softmax(attribute(node, "axis", -1)),
    "Transpose": lambda node, x: x.permute(list(attribute(node, "perm", range(x.ndim)[::-1]))),
}
