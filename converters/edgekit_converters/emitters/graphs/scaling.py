"""Pooling and resizing."""

from collections.abc import Callable
from fractions import Fraction

import onnx_ir as ir

from edgekit_converters.emitters.graphs import NotLowerable
from edgekit_converters.emitters.graphs.builder import Builder
from edgekit_converters.emitters.graphs.sizes import Size
from edgekit_converters.emitters.graphs.tensors import Tensor
from edgekit_converters.emitters.graphs.windows import (
    as_picture,
    from_picture,
    out_shape,
    window_of,
    window_sizes,
)
from edgekit_converters.models import nodes

#: A scale is taken for a fraction with at most this denominator.
_FINEST_SCALE = 1 << 12


def _pooled(b: Builder, x: Tensor, sizes: dict[str, Size], rank: int) -> Tensor:
    out = b.fresh(out_shape(sizes, x.shape[3]))
    b.emit("POOL", sizes, out=out, x=b.with_vectors(x))
    return from_picture(out, rank)


def _global_pool(b: Builder, node: ir.Node) -> Tensor:
    given, is_largest = b.tensor(node.inputs[0]), node.op_type == "GlobalMaxPool"
    x = as_picture(given)
    count = x.shape[1] * x.shape[2]
    if not is_largest and node.inputs[0] in b.row_sums:
        x = b.row_sums[node.inputs[0]]
    whole = {"window_y": x.shape[1], "window_x": x.shape[2], "out_height": 1, "out_width": 1}
    sizes = window_sizes(x) | whole | {"is_largest": int(is_largest), "divisor": count}
    return _pooled(b, x, sizes, given.rank)


def _pool(b: Builder, node: ir.Node) -> Tensor:
    given, window = b.tensor(node.inputs[0]), nodes.attribute(node, "kernel_shape", ())
    sizes = window_of(b, node, x := as_picture(given), window)
    if max(nodes.attribute(node, "dilations", [1])) > 1:
        raise NotLowerable("with a dilation")
    counts_padding = nodes.attribute(node, "count_include_pad", 0)
    if nodes.attribute(node, "ceil_mode", 0):
        # Whether a last window begins inside the picture depends on the size.
        measured = dict(
            zip(("out_width", "out_height"), nodes.shape_of(node.outputs[0])[:1:-1], strict=False)
        )
        is_open = not all(isinstance(side, int) for side in x.shape[1:3])
        if is_open or (counts_padding and any(sizes[key] != n for key, n in measured.items())):
            raise NotLowerable("with ceil_mode")
        sizes |= measured
    sizes["divisor"] = sizes["window_y"] * sizes["window_x"] if counts_padding else 0
    return _pooled(b, x, sizes | {"is_largest": int(node.op_type == "MaxPool")}, given.rank)


def _resize(b: Builder, node: ir.Node) -> Tensor:
    given, mode = b.tensor(node.inputs[0]), nodes.attribute(node, "mode", "nearest")
    policy = nodes.attribute(node, "keep_aspect_ratio_policy", "stretch")
    if mode == "cubic" or nodes.attribute(node, "antialias", 0) or policy != "stretch":
        raise NotLowerable("with a cubic filter, antialiasing or kept proportions")
    axes = [axis % given.rank for axis in nodes.attribute(node, "axes", range(given.rank))]
    # Each axis has its new size, and the scale as a fraction.
    steps: list[tuple[Size, Size, Size]] = [(size, 1, 1) for size in given.shape]
    if wanted := nodes.operand(node, 3):
        for axis, size in zip(axes, b.integers(wanted), strict=True):
            steps[axis] = size, size, given.shape[axis]
    elif (scales := nodes.constant(node.inputs[2])) is None:
        raise NotLowerable("with computed scales")
    else:
        for axis, scale in zip(axes, scales.tolist(), strict=True):
            up, down = Fraction(scale).limit_denominator(_FINEST_SCALE).as_integer_ratio()
            steps[axis] = given.shape[axis] * up // down, up, down
    for axis in (0, 1):
        if b.usual(steps[axis][0]) != b.usual(given.shape[axis]):
            raise NotLowerable("of batches or channels")
        b.require_equal(steps[axis][0], given.shape[axis])
    x = b.with_vectors(as_picture(given))
    sizes = dict(zip(("batch", "height", "width", "channels"), x.shape, strict=True))
    for side, name, step in zip(
        ("height", "width"), "yx", [(1, 1, 1), *steps[2:]][-2:], strict=True
    ):
        terms = _places(node, sizes[side], *step)
        sizes |= {
            f"{key}_{name}": n
            for key, n in zip(("times", "plus", "minus", "over"), terms, strict=True)
        }
        sizes[f"out_{side}"] = step[0]
    out = b.fresh(out_shape(sizes, x.shape[3]))
    b.emit("RESIZE", sizes | {"is_linear": int(mode == "linear")}, out=out, x=x)
    return from_picture(out, given.rank)


def _places(
    node: ir.Node, old: Size, new: Size, up: Size, down: Size
) -> tuple[Size, Size, Size, Size]:
    """New row n lies at (n * times + plus - minus) / over. Returns those four."""
    way = nodes.attribute(node, "coordinate_transformation_mode", "half_pixel")
    if new == 1 and way in ("align_corners", "pytorch_half_pixel"):
        return 0, 0, 0, 1
    formulas: dict[str, tuple[Size, Size, Size, Size]] = {
        "half_pixel": (2 * down, down, up, 2 * up),
        "asymmetric": (2 * down, 0, 0, 2 * up),
        "align_corners": (2 * (old - 1), 0, 0, 2 * (new - 1)),
    }
    if (way := way.removeprefix("pytorch_")) not in formulas:
        raise NotLowerable(f"with {way}")
    times, plus, minus, over = formulas[way]
    if nodes.attribute(node, "mode", "nearest") == "nearest":
        half = over // 2
        rounding = {
            "floor": 0,
            "ceil": over - 1,
            "round_prefer_floor": half - 1,
            "round_prefer_ceil": half,
        }
        plus += rounding[nodes.attribute(node, "nearest_mode", "round_prefer_floor")]
    return times, plus, minus, over


RULES: dict[str, Callable[[Builder, ir.Node], Tensor | None]] = {
    "GlobalAveragePool": _global_pool,
    "GlobalMaxPool": _global_pool,
    "AveragePool": _pool,
    "MaxPool": _pool,
    "Resize": _resize,
}
