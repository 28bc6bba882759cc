"""ONNX's operators without weights in PyTorch, spelled so that delegates take them."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from edgekit_converters.models import operands
from edgekit_converters.models.nodes import attribute, is_constant, shape_of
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
    if window.before != window.after or window.dilations != [1, 1]:
        raise operands.Untranslatable(node, "uneven padding or dilation")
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


def dtype_of(value: ir.Value) -> torch.dtype:
    assert value.dtype is not None
    dtype: torch.dtype = getattr(torch, value.dtype.numpy().name)
    return dtype


def _clip(node: ir.Node, values: Tensor) -> Tensor:
    if values.is_floating_point():
        return functional.hardtanh(values, *operands.clip_ends(node))
    low, high = (operands.integers(node, index) for index in (1, 2))
    return values.clamp(low[0] if low else None, high[0] if high else None)


def _divide(node: ir.Node, left: Tensor, right: Tensor) -> Tensor:
    return left / right if left.is_floating_point() else left.div(right, rounding_mode="trunc")


def _prelu(node: ir.Node, values: Tensor, slopes: Tensor) -> Tensor:
    """Delegates take this spelling in any layout, and with any shape of slopes."""
    positive = values.relu()
    return positive + (values - positive) * slopes


def _from_start(indices: Tensor, length: int) -> Tensor:
    """ONNX counts a negative index from the end, and these runtimes do not."""
    return torch.where(indices < 0, indices + length, indices).long()


def _gather(node: ir.Node, values: Tensor, indices: Tensor) -> Tensor:
    if is_constant(node.inputs[1]) and indices.numel() == 1:
        return _cut(node, values)[0]
    axis = attribute(node, "axis", 0) % values.ndim
    rows = values.index_select(axis, _from_start(indices, values.shape[axis]).reshape(-1))
    return _reshaped(rows, shape_of(node.outputs[0]))


def _gather_elements(node: ir.Node, values: Tensor, indices: Tensor) -> Tensor:
    axis = attribute(node, "axis", 0) % values.ndim
    return values.gather(axis, _from_start(indices, values.shape[axis]))


def _gather_places(node: ir.Node, values: Tensor, indices: Tensor) -> Tensor:
    """The last axis of the indices names a place along the first axes of the values."""
    if attribute(node, "batch_dims", 0):
        raise operands.Untranslatable(node, "batch_dims")
    sizes = values.shape[: indices.shape[-1]]
    flat = _from_start(indices[..., 0], sizes[0])
    for axis, size in enumerate(sizes[1:], 1):
        flat = flat * size + _from_start(indices[..., axis], size)
    rows = values.reshape(math.prod(sizes), -1).index_select(0, flat.reshape(-1))
    return _reshaped(rows, shape_of(node.outputs[0]))


def _top(node: ir.Node, values: Tensor) -> list[Tensor]:
    [count], axis = operands.integers(node, 1) or [], attribute(node, "axis", -1)
    is_largest = attribute(node, "largest", 1)
    best, indices = (values if is_largest else -values).transpose(axis, -1).topk(count)
    return [(best if is_largest else -best).transpose(axis, -1), indices.transpose(axis, -1)]


def _arg_max(node: ir.Node, values: Tensor) -> Tensor:
    if attribute(node, "select_last_index", 0):
        raise operands.Untranslatable(node, "select_last_index")
    return values.argmax(attribute(node, "axis", 0), bool(attribute(node, "keepdims", 1)))


def _depth_to_space(node: ir.Node, values: Tensor) -> Tensor:
    size, (batch, _, height, width) = attribute(node, "blocksize", 1), values.shape
    if attribute(node, "mode", "DCR") == "DCR":
        blocks = values.reshape(batch, size * size, -1, height * width).transpose(1, 2)
        values = blocks.reshape(values.shape)
    return functional.pixel_shuffle(values, size)


def _transposed_convolution(
    node: ir.Node, values: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    window = Window.of(node)
    is_implied = (
        attribute(node, "auto_pad", "NOTSET") != "NOTSET" or "output_shape" in node.attributes
    )
    if window.before != window.after or is_implied:
        raise operands.Untranslatable(node, "uneven or implied padding")
    extra, groups = list(attribute(node, "output_padding", [0, 0])), attribute(node, "group", 1)
    return functional.conv_transpose2d(
        values, weight, bias, window.strides, window.before, extra, groups, window.dilations
    )


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda node, *values: function(*values)


_NAMESAKES: tuple[str, ...] = (
    "Add",
    "Sub",
    "Mul",
    "Pow",
    "Sqrt",
    "Exp",
    "Erf",
    "Tanh",
    "Relu",
    "Sigmoid",
)
_NAMESAKES += ("Abs", "Neg", "Log", "Reciprocal", "IsNaN", "Where")
_RENAMED = {"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt"}
_RENAMED |= {"GreaterOrEqual": "ge", **{n: f"logical_{n.lower()}" for n in ("And", "Or", "Not")}}

#: These take the node and all of its operands.
OF_ALL: dict[str, Callable[..., Any]] = {
    "Concat": lambda node, *values: torch.cat(values, attribute(node, "axis", 0)),
    "ConvTranspose": _transposed_convolution,
    "Div": _divide,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_places,
    "LayerNormalization": _layer_norm,
    "MatMul": _product,
    "Max": lambda node, *values: reduce(torch.maximum, values),
    "Min": lambda node, *values: reduce(torch.minimum, values),
    "PRelu": _prelu,
}
OF_ALL |= {name: _plain(getattr(torch, name.lower())) for name in _NAMESAKES}
OF_ALL |= {name: _plain(getattr(torch, function)) for name, function in _RENAMED.items()}
#: These take the node and its first operand.
OF_FIRST: dict[str, Callable[[ir.Node, Tensor], Any]] = {
    **dict.fromkeys(operands.RESHAPES, lambda node, x: _reshaped(x, shape_of(node.outputs[0]))),
    **dict.fromkeys(("Slice", "Split"), _cut),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    "ArgMax": _arg_max,
    "Cast": lambda node, x: x.to(dtype_of(node.outputs[0])),
    "Clip": _clip,
    "DepthToSpace": _depth_to_space,
    "Expand": lambda node, x: x.expand(shape_of(node.outputs[0])),
    "Gelu": lambda node, x: functional.gelu(x, approximate=attribute(node, "approximate", "none")),
    "GlobalAveragePool": lambda node, x: x.mean(*operands.reduced(node)),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _plain(functional.hardswish),
    "Identity": lambda node, x: x,
    "LeakyRelu": lambda node, x: functional.leaky_relu(x, attribute(node, "alpha", 0.01)),
    "LogSoftmax": lambda node, x: x.log_softmax(attribute(node, "axis", -1)),
    "Pad": _pad,
    "ReduceMax": lambda node, x: x.amax(*operands.reduced(node)),
    "ReduceMean": lambda node, x: x.mean(*operands.reduced(node)),
    "ReduceSum": lambda node, x: x.sum(*operands.reduced(node)),
    "Resize": _resize,
    "Softmax": lambda node, x: x.softmax(attribute(node, "axis", -1)),
    "Tile": lambda node, x: x.repeat(operands.integers(node, 1) or []),
    "TopK": _top,
    "Transpose": lambda node, x: x.permute(list(attribute(node, "perm", range(x.ndim)[::-1]))),
}
