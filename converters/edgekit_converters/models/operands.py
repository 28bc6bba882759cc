"""What an ONNX node means, in the plain terms that other toolchains ask for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit_converters.models.nodes import attribute, constant, operand, shape_of

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
#: The operators that can be translated both to PyTorch and to Core ML.
TRANSLATED = frozenset(
    {*RESHAPES, "Conv", "MatMul", "Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Exp", "Erf", "Tanh"}
    | {"Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Gelu", "Softmax"}
    | {"MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum", "Identity"}
    | {"Transpose", "Concat", "Split", "Slice", "Gather", "Pad", "Resize"}
    | {"LayerNormalization", "BatchNormalization", "PRelu", "DepthToSpace"}
)
TRANSLATED_TO_PYTORCH = frozenset(
    {*TRANSLATED, "Cast", "TopK", "ArgMax", "GatherElements", "GatherND", "Expand", "Tile", "Where"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Not", "IsNaN"}
    | {"Abs", "Neg", "Log", "Reciprocal", "Min", "Max", "ReduceMax", "LogSoftmax", "ConvTranspose"}
)
PYTORCH_INPUTS = frozenset({"float32", "int64", "int32", "uint8", "bool"})
PYTORCH_REHEARSAL = "edgekit_converters.emitters.pytorch.rehearsal:faults"


class Untranslatable(InputError):
    def __init__(self, node: ir.Node, feature: str) -> None:
        self.what = f"{node.op_type} with {feature} ({node.name})"
        super().__init__(f"This target cannot translate {self.what}.")


@contextmanager
def translating(node: ir.Node, known: Mapping[ir.Value, Any]) -> Iterator[None]:
    """Checks a block that adds a node's results to ``known``.

    A toolchain's own refusal, a result that is missing and one of another shape all name the node.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Toolchains raise every kind.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise Untranslatable(node, f"arguments that its toolchain refuses: {cause}") from error
    for place, value in enumerate(node.outputs):
        if value in known and tuple(known[value].shape) != shape_of(value):
            raise Untranslatable(node, f"the attributes {', '.join(node.attributes)}")
        if place and value not in known and (value.uses() or value.is_graph_output()):
            raise Untranslatable(node, "more than one output")


def fixed(node: ir.Node, index: int) -> Array | None:
    """Returns an operand that has to be a constant, if it is given at all."""
    if (value := operand(node, index)) is not None and value.const_value is None:
        raise Untranslatable(node, "a computed argument")
    return constant(value)


def integers(node: ir.Node, index: int) -> list[int] | None:
    values = fixed(node, index)
    return None if values is None else [int(number) for number in values.ravel()]


@dataclass(frozen=True)
class Window:
    """The sliding window of a convolution or a pool. Pairs are height and width."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]

    @staticmethod
    def of(node: ir.Node) -> "Window":
        sizes, results = (shape_of(value)[2:] for value in (node.inputs[0], node.outputs[0]))
        if len(sizes) != 2:
            raise Untranslatable(node, f"a {len(sizes)}-dimensional window")
        if attribute(node, "ceil_mode", 0):
            raise Untranslatable(node, "ceil_mode")
        kernel = list(attribute(node, "kernel_shape", shape_of(operand(node, 1))[2:]))
        strides, dilations = (list(attribute(node, k, [1, 1])) for k in ("strides", "dilations"))
        pads = list(attribute(node, "pads", [0] * 4))
        if (mode := attribute(node, "auto_pad", "")).startswith("SAME"):
            spans = (np.array(kernel) - 1) * dilations + 1
            total = np.maximum((np.array(results) - 1) * strides + spans - sizes, 0)
            first = (total + 1) // 2 if mode == "SAME_LOWER" else total // 2
            pads = [*first.tolist(), *(total - first).tolist()]
        return Window(kernel, strides, dilations, pads[:2], pads[2:])


def slices(node: ir.Node) -> list[list[slice]]:
    """Returns the slices that give each output of a ``Slice``, a ``Split`` or a ``Gather`` of one
    index.
    """
    shape, axis = shape_of(node.inputs[0]), attribute(node, "axis", 0)
    cuts: list[dict[int, slice]] = []
    if node.op_type == "Slice":
        starts, ends, axes, steps = (integers(node, index) or [] for index in range(1, 5))
        ranges = map(slice, starts, ends, steps or [1] * len(starts))
        cuts = [dict(zip(axes or range(len(starts)), ranges, strict=True))]
    elif node.op_type == "Split":
        edges = np.cumsum([0, *(shape_of(output)[axis] for output in node.outputs)]).tolist()
        cuts = [{axis: slice(*edges[n : n + 2])} for n in range(len(node.outputs))]
    elif len(indices := integers(node, 1) or []) == 1:
        cuts = [{axis: slice(start := indices[0] % shape[axis], start + 1)}]
    if not cuts or any((cut.step or 1) < 0 for taken in cuts for cut in taken.values()):
        raise Untranslatable(node, "a negative step or several indices")

    def along(axis: int, taken: dict[int, slice]) -> slice:
        cut = taken.get(axis, taken.get(axis - len(shape), slice(None)))
        return slice(*cut.indices(shape[axis]))

    return [[along(axis, taken) for axis in range(len(shape))] for taken in cuts]


def padding(node: ir.Node) -> tuple[list[tuple[int, int]], float]:
    """Returns the padding before and after each axis, and the value that fills it."""
    rank, pads = len(shape_of(node.inputs[0])), integers(node, 1) or []
    if (mode := attribute(node, "mode", "constant")) != "constant":
        raise Untranslatable(node, f"the mode {mode}")
    if min(pads) < 0:
        raise Untranslatable(node, "a negative size")
    axes = [axis % rank for axis in integers(node, 3) or range(rank)]
    sizes = {axis: (pads[n], pads[n + len(axes)]) for n, axis in enumerate(axes)}
    value = fixed(node, 2)
    return [sizes.get(axis, (0, 0)) for axis in range(rank)], 0 if value is None else value.item()


def clip_ends(node: ir.Node) -> tuple[float, float]:
    low, high, largest = fixed(node, 1), fixed(node, 2), float(np.finfo(np.float32).max)
    return -largest if low is None else low.item(), largest if high is None else high.item()


def reduced(node: ir.Node) -> tuple[list[int], bool]:
    """Returns the axes, and whether they stay."""
    every = range(2 if node.op_type == "GlobalAveragePool" else 0, len(shape_of(node.inputs[0])))
    return integers(node, 1) or list(every), bool(attribute(node, "keepdims", 1))


def resizing(node: ir.Node) -> tuple[str, bool]:
    """Returns ``nearest`` or ``bilinear``, and whether the corners align."""
    mode = attribute(node, "mode", "nearest")
    places = attribute(node, "coordinate_transformation_mode", "half_pixel")
    before, after = shape_of(node.inputs[0]), shape_of(node.outputs[0])
    scales = constant(operand(node, 2))
    # ONNX places its samples by the scale, and the others by the rounded size.
    by_scale = after if scales is None or scales.size != len(before) else scales * before
    if places != "align_corners" and not np.allclose(by_scale, after):
        raise Untranslatable(node, "a scale that gives no whole size")
    if len(before) == 4 and before[:2] == after[:2] and not attribute(node, "antialias", 0):
        if mode == "linear" and places in ("half_pixel", "pytorch_half_pixel", "align_corners"):
            return "bilinear", places == "align_corners"
        rounds_down = attribute(node, "nearest_mode", "") == "floor"
        if mode == "nearest" and places == "asymmetric" and rounds_down:
            return "nearest", False
    raise Untranslatable(node, f"{mode} at {places} places")


def norm_as_affine(node: ir.Node) -> tuple[Array, Array]:
    """Returns a batch norm's factor and addend, shaped to broadcast."""
    gain, shift, mean, variance = (np.asarray(fixed(node, index)) for index in range(1, 5))
    factor = gain / np.sqrt(variance + np.float32(attribute(node, "epsilon", 1e-5)))
    shape = (1, -1, *[1] * (len(shape_of(node.inputs[0])) - 2))
    return factor.reshape(shape), (shift - mean * factor).reshape(shape)
