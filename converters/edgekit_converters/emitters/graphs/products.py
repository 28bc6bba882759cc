"""Convolutions and matrix products, with the nodes around them that they can take in."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit_converters.emitters.graphs import NotLowerable
from edgekit_converters.emitters.graphs.builder import Builder
from edgekit_converters.emitters.graphs.endings import (
    Ending,
    constant_input,
    residual_for,
    with_activation,
    with_affine,
)
from edgekit_converters.emitters.graphs.matrices import engine_rows, in_tiles, packed
from edgekit_converters.emitters.graphs.program import Bounds
from edgekit_converters.emitters.graphs.sizes import Size, product
from edgekit_converters.emitters.graphs.table import ARITHMETICS, FUNCTIONS
from edgekit_converters.emitters.graphs.tensors import LANES, Tensor, merged_axes
from edgekit_converters.emitters.graphs.windows import (
    MOST_WINDOW,
    as_picture,
    both,
    from_picture,
    out_shape,
    window_of,
    window_sizes,
)
from edgekit_converters.models import nodes
from edgekit_converters.models.graph_layers import GraphLayer

#: Gives ``[groups, outputs, columns]``. A matrix that the file has already is not read again.
Weight = Callable[[], Array]


def _first_ending(node: ir.Node, outputs: int, axis: int) -> Ending:
    bias = constant_input(node, 2)
    ending = Ending(node.outputs[0], np.ones(outputs), np.zeros(outputs) if bias is None else bias)
    return with_affine(ending, axis)


def _whole_ending(b: Builder, ending: Ending, axis: int, out: Tensor) -> Ending:
    """Takes in a residual that is ready and lies as the output does, and then an activation."""
    node, other = residual_for(ending) or (None, None)
    if node and other in b.tensors and b.tensors[other].shape == out.shape:
        axes = merged_axes(out.shape, [out.strides, b.tensors[other].strides])
        if all(ours == theirs for _, (ours, theirs) in axes):
            ending = replace(ending.through(node), residual=other)
    return with_activation(ending, axis)


def _stored(b: Builder, node: ir.Node, weight: Weight, ending: Ending) -> tuple[Tensor, Tensor]:
    """Returns the weights as ``[groups, tiles, lines, 16]`` and terms as ``[groups, n, 16]``."""
    made = cache(lambda: packed(weight(), b.rounded.get(str(node.name)), ending))
    key = node.name, arithmetic_of(b, node)
    terms = (np.asarray(values).tobytes() for values in (ending.scale, ending.bias, ending.operand))
    return b.file.store(key, lambda: made()[0]), b.file.store((key, *terms), lambda: made()[1])


def arithmetic_of(b: Builder, node: ir.Node) -> str:
    return rounded.arithmetic if (rounded := b.rounded.get(str(node.name))) else "FLOATS"


def _with_strides(tensor: Tensor, *strides: Size) -> Tensor:
    return replace(tensor, shape=(), strides=strides)


def _convolve(
    b: Builder,
    node: ir.Node,
    x: Tensor,
    sizes: dict[str, Size],
    weight: Weight,
    ending: Ending,
    out: Tensor,
) -> None:
    """``x`` and ``out`` are pictures, and ``out`` has its pixels one after the other."""
    _check_window(sizes)
    tiles, terms = _stored(b, node, weight, ending)
    groups = b.usual(tiles.shape[0])
    channels, outputs = x.shape[3] // groups, out.shape[3] // groups
    out = _with_strides(out, outputs, out.strides[0], 0, out.strides[2], 1)
    residual = b.tensors[ending.residual] if ending.residual else None
    gate = b.gates.get(node.inputs[0]) if node.inputs[0] else None
    sizes = sizes | {"channels": channels, "groups": groups, "outputs": outputs}
    sizes |= {"arithmetic": ARITHMETICS[arithmetic_of(b, node)], "is_gated": int(ending.is_gated)}
    b.emit(
        "CONVOLUTION",
        sizes | {"function": FUNCTIONS[ending.function]},
        ending.bounds,
        out=out,
        x=replace(x, shape=(channels,), strides=(channels * x.strides[3], *x.strides)),
        weights=_with_strides(tiles, tiles.strides[0], 0, *tiles.strides[1:]),
        terms=_with_strides(terms, terms.strides[0], 0, 0, LANES, 1),
        gate=gate and _with_strides(gate, gate.strides[0], 0, 0, 1),
        residual=residual and replace(out, buffer=residual.buffer, offset=residual.offset),
    )
    b.fused.update(ending.taken)


def _check_window(sizes: dict[str, Size]) -> None:
    small = (size for key, size in sizes.items() if key.endswith(("_x", "_y")))
    if any(not isinstance(size, int) or size > MOST_WINDOW for size in small):
        raise NotLowerable(f"with a window or a stride over {MOST_WINDOW}")


# ---- Convolutions ----


def _weight_of(b: Builder, node: ir.Node) -> Weight:
    if not nodes.is_constant(node.inputs[1]):
        raise NotLowerable("with computed weights")
    rounded, groups = b.rounded.get(str(node.name)), GraphLayer(node).groups
    return lambda: engine_rows(
        rounded.codes if rounded else np.asarray(nodes.constant(node.inputs[1])), groups
    )


def _is_depthwise(node: ir.Node | None) -> bool:
    return bool(node and nodes.kind(node) == "Conv" and GraphLayer(node).is_depthwise)


def convolution(b: Builder, node: ir.Node) -> None:
    given, weight = b.tensor(node.inputs[0]), _weight_of(b, node)
    x, (outputs, _, *window) = as_picture(given), nodes.shape_of(node.inputs[1])
    if _is_depthwise(node):
        _depthwise(b, node, b.with_vectors(x))
        return
    ending = _first_ending(node, outputs, 1)
    expansion = with_activation(ending, 1, only_bounds=True)
    reader = nodes.only_consumer(expansion.result)
    is_plain = GraphLayer(node).is_pointwise and node.inputs[0] not in b.gates
    if reader and is_plain and _is_depthwise(reader) and len(nodes.variables(reader)) == 1:
        b.fused.update((*expansion.taken, reader))
        b.layer = str(reader.name)
        _depthwise(b, reader, b.with_vectors(x), (node, expansion))
        return
    sizes = window_of(b, node, x, window)
    out = b.fresh(out_shape(sizes, outputs))
    ending = _whole_ending(b, ending, 1, from_picture(out, given.rank))
    _convolve(b, node, x, sizes, weight, ending, out)
    b.tensors[ending.result] = from_picture(out, given.rank)


def _depthwise(
    b: Builder, node: ir.Node, x: Tensor, expansion: tuple[ir.Node, Ending] | None = None
) -> None:
    channels, _, *window = nodes.shape_of(node.inputs[1])
    ending = with_activation(_first_ending(node, channels, 1), 1, only_bounds=True)
    sizes = window_of(b, node, x, window) | {"channels": channels, "is_gated": int(ending.is_gated)}
    _check_window(sizes)

    def taps() -> Array:
        weight = np.asarray(nodes.constant(node.inputs[1])).reshape(channels, -1)
        return in_tiles(np.c_[weight * ending.scale[:, None], ending.bias].astype("<f4"))

    out = b.fresh(out_shape(sizes, channels))
    operands = {
        "out": out,
        "x": x,
        "taps": b.file.store((node.name, ending.scale.tobytes(), ending.bias.tobytes()), taps),
    }
    if any(nodes.kind(reader) == "GlobalAveragePool" for reader in ending.result.consumers()):
        operands["sums"] = b.row_sums[ending.result] = b.fresh([*out.shape[:2], 1, channels])
    if expansion:
        layer, its = expansion
        tiles, terms = _stored(b, layer, _weight_of(b, layer), its)
        operands |= {"weights": tiles, "terms": terms, "limits": b.constant(its.bounds)}
        sizes |= {"inputs": x.shape[3], "is_expansion_gated": int(its.is_gated)}
        sizes["arithmetic"] = ARITHMETICS[arithmetic_of(b, layer)]
    b.emit("DEPTHWISE", sizes, ending.bounds, **operands)
    b.fused.update(ending.taken)
    b.tensors[ending.result] = from_picture(out, len(window) + 2)


def defers_gate(b: Builder, node: ir.Node) -> bool:
    """Leaves a squeeze-and-excite's last product to the layer after it, if that can do it."""
    reader = nodes.only_consumer(node.outputs[0])
    if not reader or nodes.kind(reader) != "Conv" or arithmetic_of(b, reader) != "INTEGERS":
        return False
    for x, gate in (node.inputs, node.inputs[::-1]):
        if x in b.tensors and gate in b.tensors and GraphLayer(reader).is_pointwise:
            picture, factors = b.tensors[x], b.tensors[gate]
            if picture.rank == 4 and factors.shape == (*picture.shape[:2], 1, 1):
                b.gates[node.outputs[0]] = b.with_vectors(as_picture(factors))
                b.tensors[node.outputs[0]] = picture
                return True
    return False


def transposed_convolution(b: Builder, node: ir.Node) -> None:
    """Puts zeros between the pixels, and convolves that with the mirrored filter."""
    given, groups = b.tensor(node.inputs[0]), nodes.attribute(node, "group", 1)
    x, stored = as_picture(given), constant_input(node, 1)
    assert stored is not None
    inputs, outputs, *window = stored.shape
    strides, dilations, pads, extra = (
        nodes.attribute(node, key, ()) for key in ("strides", "dilations", "pads", "output_padding")
    )
    pairs = zip(both(window, 1), both(dilations, 1), strict=True)
    reach = np.array([(taps - 1) * dilation for taps, dilation in pairs])
    before, after = reach - both(pads[: len(window)], 0), reach - both(pads[len(window) :], 0)
    is_automatic = nodes.attribute(node, "auto_pad", "").startswith("SAME")
    if is_automatic or "output_shape" in node.attributes or min(*before, *after) < 0:
        raise NotLowerable("with this padding")
    (down, across), (batch, height, width, _) = both(strides, 1), x.shape
    spread = b.fresh([batch, (height - 1) * down + 1, (width - 1) * across + 1, inputs])
    b.map_into("COPY", [spread, b.constant([0]).broadcast(spread.shape)])
    b.map_into("COPY", [spread.sliced(1, 0, height, down).sliced(2, 0, width, across), x])
    sizes = window_sizes(
        spread, window, (), dilations, before.tolist(), (after + both(extra, 0)).tolist()
    )
    mirrored = np.flip(stored, tuple(range(2, stored.ndim)))
    weight = mirrored.reshape(groups, -1, outputs, *window).swapaxes(1, 2)
    rows = engine_rows(weight.reshape(groups * outputs, -1, *window), groups)
    out = b.fresh(out_shape(sizes, groups * outputs))
    ending = with_activation(_first_ending(node, groups * outputs, 1), 1)
    _convolve(b, node, spread, sizes, lambda: rows, ending, out)
    b.tensors[ending.result] = from_picture(out, given.rank)


# ---- Matrix products ----


def matrix_product(b: Builder, node: ir.Node) -> None:
    x, stored = b.tensor(node.inputs[0]), nodes.shape_of(node.inputs[1])
    if not nodes.is_constant(node.inputs[1]) or len(stored) != 2:
        _product_of_activations(b, node, x, b.tensor(node.inputs[1]))
        return
    *outer, columns = x.shape
    rows = b.reshaped(x, [1, 1, product(outer), columns])
    out = b.fresh([*rows.shape[:3], stored[1]])
    result = Tensor.laid_out(out.buffer, [*outer, stored[1]], padded=True)
    ending = _whole_ending(b, _first_ending(node, stored[1], -1), -1, result)
    _convolve(b, node, rows, window_sizes(rows), _weight_of(b, node), ending, out)
    b.tensors[ending.result] = result


def _product_of_activations(b: Builder, node: ir.Node, left: Tensor, right: Tensor) -> None:
    """The right matrix takes the place of a convolution's weights."""
    if min(left.rank, right.rank) < 2:
        raise NotLowerable("of a vector")
    outer = b.common_shape([left.shape[:-2], right.shape[:-2]])
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    b.require_equal(inner, right.shape[-2])
    out = b.fresh([*outer, rows, columns])
    views = [out, *(t.broadcast([*outer, *t.shape[-2:]]) for t in (left, b.with_vectors(right)))]
    axes = merged_axes(outer, [view.strides[:-2] for view in views])
    if len(axes) > 2:
        raise NotLowerable("over more than two axes of batches")
    (groups, of_groups), (batch, of_batch) = [*[(1, (0, 0, 0))] * 2, *axes][-2:]
    result, factor = node.outputs[0], 1.0
    if (times := nodes.only_consumer(result)) and nodes.kind(times) == "Mul":
        scalars = (nodes.scalar(value) for value in times.inputs)
        if (given := next(filter(None, scalars), None)) and nodes.shape_of(
            times.outputs[0]
        ) == nodes.shape_of(result):
            result, factor = times.outputs[0], given
            b.fused.add(times)
    picture = Tensor.laid_out(0, [batch, 1, rows, inner])
    b.emit(
        "CONVOLUTION",
        window_sizes(picture) | {"groups": groups, "outputs": columns},
        Bounds(slope=factor),
        out=_with_strides(out, of_groups[0], of_batch[0], 0, out.strides[-2], 1),
        x=_with_strides(views[1], of_groups[1], of_batch[1], 0, *views[1].strides[-2:]),
        weights=_with_strides(views[2], of_groups[2], of_batch[2], LANES, views[2].strides[-2], 1),
    )
    b.tensors[result] = out
