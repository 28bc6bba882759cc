"""What every operator's lowering works with: the values so far, and ways to add instructions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit_converters.emitters.graphs import NotLowerable
from edgekit_converters.emitters.graphs.matrices import Rounded
from edgekit_converters.emitters.graphs.program import (
    AXES,
    UNBOUNDED,
    Bounds,
    Instruction,
    Program,
    ProgramFile,
)
from edgekit_converters.emitters.graphs.sizes import Size, product, rounded_up, value_of
from edgekit_converters.emitters.graphs.table import FUNCTIONS
from edgekit_converters.emitters.graphs.tensors import FILE, LANES, Tensor, merged_axes
from edgekit_converters.models import nodes

#: Rows of fewer values leave most of a vector empty.
_SHORTEST_ROW = 4
_LARGEST_SIZE = 1 << 30
#: An axis for which an instruction has no room gets one instruction for each of its places.
_MOST_UNROLLED = 32


class Builder:
    def __init__(self, file: ProgramFile, program: Program, rounded: Mapping[str, Rounded]) -> None:
        """``rounded`` has the weights of each layer that are not floats."""
        self.file, self.program, self.rounded = file, program, rounded
        self.tensors: dict[ir.Value, Tensor] = {}
        #: Integers that follow from shapes, as arrays of ``Size``.
        self.sizes: dict[ir.Value, Array] = {}
        #: The least and the most in each mask. Unless they are equal, its tensor is only a shape.
        self.spans: dict[ir.Value, tuple[float, float]] = {}
        #: Nodes that an earlier one's instruction has taken in.
        self.fused: set[ir.Node] = set()
        #: The gates that a product is still to multiply its input by.
        self.gates: dict[ir.Value, Tensor] = {}
        #: A depthwise filter's sums of each row of its output.
        self.row_sums: dict[ir.Value, Tensor] = {}
        #: The layer that new instructions belong to.
        self.layer = ""

    # ---- Values ----

    def tensor(self, value: ir.Value | None) -> Tensor:
        if value in self.tensors:
            return self.tensors[value]
        if value is None or not nodes.is_float(value):
            raise NotLowerable("on integers")
        if not nodes.is_constant(value):
            raise NotLowerable("of a size")
        return self.file.store(("value", value.name), lambda: np.asarray(nodes.constant(value)))

    def constant(self, values: Sequence[float] | Array) -> Tensor:
        array = np.asarray(values, np.float32)
        return self.file.store((array.shape, array.tobytes()), lambda: array)

    def known(self, value: ir.Value | None) -> Array | None:
        """Returns a value that is a constant, or that follows from shapes."""
        return self.sizes[value] if value in self.sizes else nodes.constant(value)

    def integers(self, value: ir.Value | None) -> list[Size]:
        if (array := self.known(value)) is None:
            raise NotLowerable("with computed indices")
        return list(array.reshape(-1).tolist())

    def numbers(self, value: ir.Value | None) -> list[int]:
        found = [size for size in self.integers(value) if isinstance(size, int)]
        if len(found) != len(self.integers(value)):
            raise NotLowerable("with open sizes")
        return found

    def usual(self, size: Size) -> int:
        """Returns the size that the example gives."""
        return size if isinstance(size, int) else value_of(size, self.program.example)

    def require_equal(self, one: Size, other: Size) -> None:
        if self.usual(one) != self.usual(other):
            raise NotLowerable("with these open sizes")
        if one != other:
            self.program.conditions.append((one, other))

    def require_at_most(self, one: Size, other: Size) -> None:
        """A difference rounds down to -1 if it is negative, and otherwise to 0."""
        self.require_equal((other - one) // _LARGEST_SIZE, 0)

    def common_shape(self, shapes: Iterable[Sequence[Size]]) -> list[Size]:
        """Broadcasts shapes. An open size never stands for 1."""
        common: list[Size] = []
        for shape in shapes:
            common = [*[1] * (len(shape) - len(common)), *common]
            for axis, size in enumerate(shape, len(common) - len(shape)):
                if common[axis] == 1:
                    common[axis] = size
                elif size != 1:
                    self.require_equal(common[axis], size)
        return common

    # ---- Instructions ----

    def fresh(
        self, shape: Sequence[Size], order: Sequence[int] | None = None, padded: bool = True
    ) -> Tensor:
        buffer = FILE + 1 + len(self.program.buffers)
        tensor = Tensor.laid_out(buffer, shape, order, padded)
        sizes = (size * stride for size, stride in zip(shape, tensor.strides, strict=True))
        self.program.buffers[buffer] = max(sizes, key=self.usual, default=1)
        return tensor

    def emit(
        self,
        kind: str,
        sizes: Mapping[str, Size],
        bounds: Bounds = UNBOUNDED,
        **operands: Tensor | None,
    ) -> None:
        self.program.instructions.append(Instruction(kind, self.layer, sizes, operands, bounds))

    def order_of(self, tensor: Tensor) -> list[int]:
        """Returns the axes as they lie in memory, from the outermost."""

        def stride(axis: int) -> float:
            return (tensor.shape[axis] != 1 and self.usual(tensor.strides[axis])) or math.inf

        return sorted(range(tensor.rank), key=stride, reverse=True)

    def mapped(self, function: str, *given: Tensor, bounds: Bounds = UNBOUNDED) -> Tensor:
        """Applies a function to each value. The result lies as the largest operand does."""
        shape = self.common_shape(tensor.shape for tensor in given)
        lead = max(given, key=lambda t: (self.usual(product(t.shape)), t.buffer != FILE))
        operands, order = [t.broadcast(shape) for t in given], self.order_of(lead.broadcast(shape))
        in_order = [tensor.permuted(order) for tensor in operands]
        inner = in_order[0].shape[-1] if shape else 1
        # Whole vectors are faster to store, and what they read past a row's end is never used.
        is_padded = (
            len(merged_axes(in_order[0].shape, [t.strides for t in in_order])) > 1
            and self.usual(inner) >= _SHORTEST_ROW
            and all(t.strides[-1] in (0, 1) for t in in_order)
        )
        out = self.fresh(shape, order, is_padded)
        views = [out, *operands]
        if is_padded:
            shape[order[-1]] = rounded_up(inner, LANES)
        self.map_into(function, [replace(view, shape=tuple(shape)) for view in views], bounds)
        return out

    def map_into(self, function: str, views: Sequence[Tensor], bounds: Bounds = UNBOUNDED) -> None:
        """``views`` are the output and the operands, with one shape."""
        in_order = [view.permuted(self.order_of(views[0])) for view in views]
        axes = merged_axes(in_order[0].shape, [view.strides for view in in_order])
        if len(axes) > 1 and self.usual(axes[-1][0]) < _SHORTEST_ROW:
            axes.sort(key=lambda axis: self.usual(axis[0]))
        # The rows are best along the axis on which the input lies side by side.
        axes[:-1] = sorted(axes[:-1], key=lambda axis: axis[1][1] == 1)
        self.emit_over_axes(
            "MAP",
            axes,
            dict(zip(("out", "a", "b"), views, strict=False)),
            bounds,
            function=FUNCTIONS[function],
        )

    def emit_over_axes(
        self,
        kind: str,
        axes: Sequence[tuple[Size, tuple[Size, ...]]],
        views: Mapping[str, Tensor],
        bounds: Bounds,
        whole: Mapping[str, Tensor] | None = None,
        **sizes: Size,
    ) -> None:
        """Each axis has its size, and each view's stride. ``whole`` are further operands."""
        if len(axes) > AXES:
            (count, steps), *rest = axes
            if not isinstance(count, int) or count > _MOST_UNROLLED:
                raise NotLowerable(f"over more than {AXES} axes")
            for n in range(count):
                pairs = zip(views.items(), steps, strict=True)
                moved = {key: replace(v, offset=v.offset + n * step) for (key, v), step in pairs}
                self.emit_over_axes(kind, rest, moved, bounds, whole, **sizes)
            return
        axes = [*[(1, (1,) * len(views))] * (AXES - len(axes)), *axes]
        shape = tuple(size for size, _ in axes)
        walked = {
            name: replace(view, shape=shape, strides=tuple(strides[n] for _, strides in axes))
            for n, (name, view) in enumerate(views.items())
        }
        named = dict(zip(("first", "second", "third", "rows", "columns"), shape, strict=True))
        self.emit(kind, named | sizes, bounds, **walked, **whole or {})

    # ---- Layouts ----

    def copied(self, tensor: Tensor, padded: bool) -> Tensor:
        """Returns a copy whose axes lie in their order."""
        out = self.fresh(tensor.shape, padded=padded)
        self.map_into("COPY", [out, tensor])
        return out

    def with_vectors(self, tensor: Tensor) -> Tensor:
        """Returns the tensor with its last axis side by side."""
        return tensor if tensor.has_vectors_along(-1) else self.copied(tensor, padded=True)

    def reshaped(self, tensor: Tensor, shape: Sequence[Size]) -> Tensor:
        if view := tensor.reshaped(shape):
            return view
        self.require_equal(product(tensor.shape), product(shape))
        view = tensor.as_dense(shape) or self.copied(tensor, padded=False).as_dense(shape)
        assert view is not None
        return view
