"""Pictures, and the windows that convolutions and pools move over them."""

from collections.abc import Sequence
from typing import TypeVar

import onnx_ir as ir

from edgekit_converters.emitters.graphs import NotLowerable
from edgekit_converters.emitters.graphs.builder import Builder
from edgekit_converters.emitters.graphs.sizes import Size
from edgekit_converters.emitters.graphs.tensors import Tensor
from edgekit_converters.models import nodes

#: The engine takes no larger window, stride or dilation.
MOST_WINDOW = 64

_Number = TypeVar("_Number", bound=Size)


def as_picture(tensor: Tensor) -> Tensor:
    """Turns ONNX's ``[batch, channels, height, width]`` into one with its channels last.

    A signal of one dimension becomes a picture of one row.
    """
    if tensor.rank not in (3, 4):
        raise NotLowerable(f"in {tensor.rank - 2} dimensions")
    shape, strides = list(tensor.shape), list(tensor.strides)
    if tensor.rank == 3:
        shape.insert(2, 1)
        strides.insert(2, 0)
    return Tensor(tensor.buffer, tensor.offset, tuple(shape), tuple(strides)).permuted((0, 2, 3, 1))


def from_picture(picture: Tensor, rank: int) -> Tensor:
    """Undoes ``as_picture``."""
    return picture.permuted((0, 3, 1, 2) if rank == 4 else (0, 3, 2))


def both(values: Sequence[_Number], missing: _Number) -> tuple[_Number, _Number]:
    """Returns an attribute's values for the height and the width."""
    down, across = [missing, missing, *values][-2:]
    return down, across


def window_sizes(
    picture: Tensor,
    window: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    before: Sequence[Size] = (),
    after: Sequence[Size] = (),
) -> dict[str, Size]:
    """Returns an instruction's WINDOW_SIZES. ``before`` and ``after`` count the padding."""
    sizes = dict(zip(("batch", "height", "width", "channels"), picture.shape, strict=True))
    for n, (side, axis, edge) in enumerate((("height", "y", "top"), ("width", "x", "left"))):
        taps, stride, dilation = (both(values, 1)[n] for values in (window, strides, dilations))
        first, last = both(before, 0)[n], both(after, 0)[n]
        sizes[f"out_{side}"] = (
            sizes[side] + first + last - dilation * (taps - 1) - 1
        ) // stride + 1
        sizes |= {f"window_{axis}": taps, f"stride_{axis}": stride, f"dilation_{axis}": dilation}
        sizes[edge] = first
    return sizes


def window_of(
    builder: Builder, node: ir.Node, picture: Tensor, window: Sequence[int]
) -> dict[str, Size]:
    """Returns the WINDOW_SIZES that a node's attributes describe."""
    strides, dilations, pads = (
        nodes.attribute(node, key, ()) for key in ("strides", "dilations", "pads")
    )
    before, after = list(pads[: len(window)]), list(pads[len(window) :])
    if (mode := nodes.attribute(node, "auto_pad", "")).startswith("SAME"):
        before, after = [], []
        for n, side in enumerate(picture.shape[1:3]):
            taps, stride, dilation = (both(values, 1)[n] for values in (window, strides, dilations))
            span = dilation * (taps - 1) + 1
            total = span - 1 - (side - 1) % stride
            if span < stride:  # Some sizes need no padding, so the example decides.
                builder.require_equal(total, usual := builder.usual(total))
                total = max(usual, 0)
            before.append((total + (mode == "SAME_LOWER")) // 2)
            after.append(total - before[-1])
    return window_sizes(picture, window, strides, dilations, before, after)


def out_shape(sizes: dict[str, Size], channels: Size) -> list[Size]:
    return [sizes["batch"], sizes["out_height"], sizes["out_width"], channels]
