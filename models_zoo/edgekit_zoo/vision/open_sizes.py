"""Sizes of inputs that stay open until a graph runs.

Passes need a number for every size. So an input keeps its example's shape, and an open size is
described in that dimension's denotation. The sizes are opened whenever the graph is saved.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass

import numpy as np
import onnx
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit.errors import InputError


@dataclass(frozen=True)
class OpenSize:
    name: str
    least: int = 1
    most: int | None = None


#: By an input's name and an axis. The only input may go by the empty name.
OpenSizes = dict[str, dict[int, OpenSize]]


def parse_open_sizes(text: str) -> OpenSizes:
    """Reads ``batch,_,height,width``, or ``ids=_,tokens mask=_,tokens``."""
    found: OpenSizes = {}
    for item in re.sub(r"\s*([=,])\s*", r"\1", text).replace(";", " ").split():
        name, _, axes = item.rpartition("=")
        words = axes.strip("[]").split(",")
        if name in found or not all(word.isidentifier() or word.isdecimal() for word in words):
            raise InputError(f"`dynamic_shapes=` must look like ids=_,tokens, not {text!r}.")
        named = (pair for pair in enumerate(words) if pair[1] != "_" and pair[1].isidentifier())
        found[name] = {axis: OpenSize(word) for axis, word in named}
    return found


def for_inputs(declared: OpenSizes, shapes: Mapping[str, tuple[int, ...]]) -> OpenSizes:
    """Checks the sizes against the inputs' example shapes, and gives each its input's name."""
    found: OpenSizes = {}
    examples: dict[str, int] = {}
    for given, axes in declared.items():
        if (name := next(iter(shapes)) if not given and len(shapes) == 1 else given) not in shapes:
            raise InputError(f"`dynamic_shapes=` must name an input: {', '.join(shapes)}.")
        shape = shapes[name]
        for axis, size in axes.items():
            if not -len(shape) <= axis < len(shape):
                raise InputError(f"`dynamic_shapes=` opens axis {axis}, which {name} lacks.")
            if examples.setdefault(size.name, shape[axis]) != shape[axis]:
                raise InputError(
                    f"{size.name} is {examples[size.name]}, and {shape[axis]} in {name}."
                )
            found.setdefault(name, {})[axis % len(shape)] = size
    return found


def mark(value: ir.Value, shape: tuple[int, ...], axes: Mapping[int, OpenSize]) -> None:
    """Gives an input its example's shape, in which these axes are open."""
    notes = [json.dumps(astuple(axes[n])) if n in axes else None for n in range(len(shape))]
    value.shape = ir.Shape(shape, denotations=notes)


def marked(value: ir.Value) -> dict[int, OpenSize]:
    shape = value.shape or ir.Shape([])
    notes = ((axis, shape.get_denotation(axis)) for axis in range(len(shape)))
    return {axis: OpenSize(*json.loads(note)) for axis, note in notes if note}


def open_sizes_of(graph: ir.Graph) -> OpenSizes:
    return {str(value.name): axes for value in graph.inputs if (axes := marked(value))}


def open_up(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Opens the marked sizes, and forgets every shape that followed from their examples."""
    sizes = (size for port in proto.graph.input for size in port.type.tensor_type.shape.dim)
    if noted := [size for size in sizes if size.denotation]:
        for size in noted:
            size.dim_param, size.denotation = json.loads(size.denotation)[0], ""
        del proto.graph.value_info[:]
        for port in proto.graph.output:
            for size in port.type.tensor_type.shape.dim:
                size.Clear()
    return proto


def resized(example: Mapping[str, Array], sizes: OpenSizes, name: str, to: int) -> dict[str, Array]:
    """Returns the example with one open size changed. Its values repeat, or are cut."""
    made = dict(example)
    for port, axes in sizes.items():
        for axis in (axis for axis, size in axes.items() if size.name == name):
            made[port] = made[port].take(np.arange(to), axis, mode="wrap")
    return made


def other_sizes(example: Mapping[str, Array], sizes: OpenSizes) -> Iterator[dict[str, Array]]:
    """Yields the example with each open size in turn larger and smaller, even and odd."""
    lengths = {size: example[port].shape[n] for port in sizes for n, size in sizes[port].items()}
    for size, length in lengths.items():
        for other in sorted({1, length // 2, length - 1, length + 1, 2 * length} - {length}):
            if size.least <= other <= (size.most or other):
                yield resized(example, sizes, size.name, other)
