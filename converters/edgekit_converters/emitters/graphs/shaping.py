"""Operators that only arrange values. Most give another view of the same memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from edgekit_converters.emitters.graphs import NotLowerable
from edgekit_converters.emitters.graphs.builder import Builder
from edgekit_converters.emitters.graphs.sizes import Size, product
from edgekit_converters.emitters.graphs.tensors import FILE, LANES, Tensor
from edgekit_converters.models import nodes

#: An index from here on stands for the end of an axis, however long that is.
_ENDLESS = 1 << 30
_MOST_GATHERED = 64


def _reshape(b: Builder, node: ir.Node) -> Tensor:
    x, wanted = b.tensor(node.inputs[0]), b.integers(node.inputs[1])
    shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(wanted)]
    given = product(size for size in shape if size != -1)
    return b.reshaped(x, [product(x.shape) // given if size == -1 else size for size in shape])


def _flatten(b: Builder, node: ir.Node) -> Tensor:
    x, axis = b.tensor(node.inputs[0]), nodes.attribute(node, "axis", 1)
    return b.reshaped(x, [product(x.shape[:axis]), product(x.shape[axis:])])


def _squeeze(b: Builder, node: ir.Node) -> Tensor:
    x, given = b.tensor(node.inputs[0]), nodes.operand(node, 1)
    if not given and not all(isinstance(size, int) for size in x.shape):
        raise NotLowerable("of open sizes")
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = [axis % x.rank for axis in b.numbers(given)] if given else ones
    for axis in axes:
        b.require_equal(x.shape[axis], 1)
    return x.permuted([axis for axis in range(x.rank) if axis not in axes])


def _unsqueeze(b: Builder, node: ir.Node) -> Tensor:
    x, axes = b.tensor(node.inputs[0]), b.numbers(node.inputs[1])
    shape = list(x.shape)
    for axis in sorted(axis % (x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return b.reshaped(x, shape)


def _transpose(b: Builder, node: ir.Node) -> Tensor:
    x = b.tensor(node.inputs[0])
    return x.permuted(nodes.attribute(node, "perm", range(x.rank)[::-1]))


def _expand(b: Builder, node: ir.Node) -> Tensor:
    x = b.tensor(node.inputs[0])
    return x.broadcast(b.common_shape([x.shape, b.integers(node.inputs[1])]))


def _tile(b: Builder, node: ir.Node) -> Tensor:
    x = b.tensor(node.inputs[0])
    pairs = list(zip(b.integers(node.inputs[1]), x.shape, strict=True))
    apart = b.reshaped(x, [size for own in x.shape for size in (1, own)])
    repeated = apart.broadcast([size for pair in pairs for size in pair])
    return b.reshaped(repeated, [times * size for times, size in pairs])


def _place(b: Builder, index: Size, length: Size) -> Size:
    """Returns an index of a slice as counted from the start, and within the axis."""
    if isinstance(index, int) and abs(index) >= _ENDLESS:
        return length if index > 0 else 0
    place = index + length if b.usual(index) < 0 else index
    if isinstance(place, int) and isinstance(length, int):
        return min(max(place, 0), length)
    if place != 0:
        b.require_at_most(0, place)
        b.require_at_most(place, length)
    return place


def _slice(b: Builder, node: ir.Node) -> Tensor:
    x, starts, ends = b.tensor(node.inputs[0]), *map(b.integers, node.inputs[1:3])
    axes = b.numbers(given) if (given := nodes.operand(node, 3)) else range(len(starts))
    steps = b.numbers(given) if (given := nodes.operand(node, 4)) else [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0:
            raise NotLowerable("backwards")
        first, last = (_place(b, index, x.shape[axis]) for index in (start, end))
        x = x.sliced(axis, first, (last - first + (step - 1)) // step, step)
    return x


def _split(b: Builder, node: ir.Node) -> None:
    x, axis, count = b.tensor(node.inputs[0]), nodes.attribute(node, "axis", 0), len(node.outputs)
    usual = (x.shape[axis] + (count - 1)) // count
    given = nodes.operand(node, 1)
    sizes = (
        b.integers(given)
        if given
        else [*[usual] * (count - 1), x.shape[axis] - usual * (count - 1)]
    )
    start: Size = 0
    for value, size in zip(node.outputs, sizes, strict=True):
        b.tensors[value], start = x.sliced(axis, start, size), start + size
    b.require_equal(start, x.shape[axis])


def _gather(b: Builder, node: ir.Node) -> Tensor:
    x, indices = b.tensor(node.inputs[0]), b.numbers(node.inputs[1])
    axis = nodes.attribute(node, "axis", 0) % x.rank
    if len(indices) > _MOST_GATHERED:
        raise NotLowerable(f"of more than {_MOST_GATHERED} indices")
    pieces = [x.sliced(axis, _place(b, index, x.shape[axis]), 1) for index in indices]
    if max(indices) > 0:
        b.require_at_most(max(indices) + 1, x.shape[axis])
    shape = [*x.shape[:axis], *nodes.shape_of(node.inputs[1]), *x.shape[axis + 1 :]]
    return b.reshaped(_joined(b, pieces, axis), shape)


def _like(b: Builder, model: Tensor, shape: Sequence[Size]) -> Tensor:
    """Returns a fresh tensor whose axes lie as the model's do."""
    order = b.order_of(model)
    return b.fresh(shape, order, padded=b.usual(shape[order[-1]]) >= LANES)


def _joined(b: Builder, pieces: Sequence[Tensor], axis: int) -> Tensor:
    if len(pieces := [piece for piece in pieces if piece.shape[axis] != 0]) == 1:
        return pieces[0]
    shape = b.common_shape(piece.sliced(axis, 0, 1).shape for piece in pieces)
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    out = _like(b, max(pieces, key=lambda t: (t.buffer != FILE, b.usual(t.shape[axis]))), shape)
    start: Size = 0
    for piece in pieces:
        place, start = out.sliced(axis, start, piece.shape[axis]), start + piece.shape[axis]
        b.map_into("COPY", [place, replace(piece, shape=place.shape)])
    return out


def _concat(b: Builder, node: ir.Node) -> Tensor:
    return _joined(b, [b.tensor(value) for value in node.inputs], nodes.attribute(node, "axis", 0))


def _pad(b: Builder, node: ir.Node) -> Tensor:
    x, pads = b.tensor(node.inputs[0]), b.numbers(node.inputs[1])
    if (mode := nodes.attribute(node, "mode", "constant")) != "constant" or min(pads) < 0:
        raise NotLowerable(f"in the mode {mode}" if min(pads) >= 0 else "that crops")
    axes = b.numbers(given) if (given := nodes.operand(node, 3)) else range(x.rank)
    shape = list(x.shape)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        shape[axis] += before + after
    inside = out = _like(b, x, shape)
    for axis, before in zip(axes, pads, strict=False):
        inside = inside.sliced(axis, before, x.shape[axis])
    filling = b.tensor(given) if (given := nodes.operand(node, 2)) else b.constant(np.zeros(()))
    grown = [axis for axis, size in enumerate(shape) if size != x.shape[axis]]
    edges = [out]
    if len(grown) == 1:  # Only the added rows are filled.
        [axis], first = grown, dict(zip((n % x.rank for n in axes), pads, strict=False))[grown[0]]
        end = first + x.shape[axis]
        edges = [out.sliced(axis, 0, first), out.sliced(axis, end, shape[axis] - end)]
    for edge in (edge for edge in edges if 0 not in edge.shape):
        b.map_into("COPY", [edge, filling.broadcast(edge.shape)])
    b.map_into("COPY", [inside, x])
    return out


def _depth_to_space(b: Builder, node: ir.Node) -> Tensor:
    x, side = b.tensor(node.inputs[0]), nodes.attribute(node, "blocksize", 1)
    batch, channels, height, width = x.shape[0], x.shape[1] // side**2, *x.shape[2:]
    if nodes.attribute(node, "mode", "DCR") == "CRD":
        blocks = b.reshaped(x, [batch, channels, side, side, height, width]).permuted(
            (0, 4, 2, 5, 3, 1)
        )
    else:
        blocks = b.reshaped(x, [batch, side, side, channels, height, width]).permuted(
            (0, 4, 1, 5, 2, 3)
        )
    return b.reshaped(blocks, [batch, height * side, width * side, channels]).permuted((0, 3, 1, 2))


def _space_to_depth(b: Builder, node: ir.Node) -> Tensor:
    x, side = b.tensor(node.inputs[0]), nodes.attribute(node, "blocksize", 1)
    batch, channels, height, width = *x.shape[:2], x.shape[2] // side, x.shape[3] // side
    blocks = b.reshaped(x, [batch, channels, height, side, width, side]).permuted(
        (0, 2, 4, 3, 5, 1)
    )
    return b.reshaped(blocks, [batch, height, width, side**2 * channels]).permuted((0, 3, 1, 2))


def _same(b: Builder, node: ir.Node) -> Tensor:
    if not nodes.is_float(node.outputs[0]):
        raise NotLowerable("to another type")
    if node.inputs[0] in b.sizes:
        return b.constant(np.reshape(b.numbers(node.inputs[0]), nodes.shape_of(node.inputs[0])))
    return b.tensor(node.inputs[0])


RULES: dict[str, Callable[[Builder, ir.Node], Tensor | None]] = {
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "Expand": _expand,
    "Tile": _tile,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Concat": _concat,
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "Identity": _same,
    "Cast": _same,
}
