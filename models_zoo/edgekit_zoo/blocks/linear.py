"""A matrix product. These are what quantizers work on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, pairwise, starmap
from typing import cast

import numpy as np

from edgekit.common.arrays import Array
from edgekit_zoo.blocks.block import Block, Read, Shape, weights
from edgekit_zoo.blocks.norms import RmsNorm
from edgekit_zoo.blocks.ops import Ops, T


@dataclass(frozen=True)
class Linear(Block):
    #: The layer's name in the bundle's manifest.
    name: str
    #: The checkpoint's modules whose ``weight`` rows, and ``bias``, are stacked into this matrix.
    modules: tuple[str, ...]
    inputs: int
    #: The sizes of the pieces of its output, such as queries, keys and values.
    widths: tuple[int, ...]
    has_bias: bool = False
    #: The rows of each module, if there are several and they are not the pieces.
    module_rows: tuple[int, ...] = ()
    #: Runs of rows, each with a factor that loading folds into it.
    factors: tuple[tuple[int, float], ...] = ()
    #: Each piece has the rows of so many experts, one expert after the other.
    experts: int = 1
    #: All weights of a row are zero, or one number, or its negative.
    is_ternary: bool = False
    weight: Array = weights()  # [outputs, inputs]
    bias: Array | None = None

    def __call__(self, ops: Ops[T], x: T) -> T:
        return ops.linear(x, self)

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        for module, rows in self.rows_by_module.items():
            yield f"{module}.weight", (rows.stop - rows.start, self.inputs)
            if self.has_bias:
                yield f"{module}.bias", (rows.stop - rows.start,)

    def loaded(self, read: Read) -> "Linear":
        weight = self._stacked(read, "weight").reshape(-1, self.inputs)
        bias = self._stacked(read, "bias") if self.has_bias else None
        if self.factors:
            of_row = np.concatenate([np.full(*run, np.float32) for run in self.factors])
            weight, bias = weight * of_row[:, None], None if bias is None else bias * of_row
        return replace(self, weight=weight, bias=bias)

    def _stacked(self, read: Read, kind: str) -> Array:
        tensors = [read(f"{module}.{kind}") for module in self.modules]
        return np.concatenate(tensors) if len(tensors) > 1 else tensors[0]

    def scaled(self, *factors: float, widths: tuple[int, ...] = ()) -> "Linear":
        """Returns a copy with a factor on each piece of the output, or on each of ``widths``."""
        return replace(self, factors=tuple(zip(widths or self.widths, factors, strict=True)))

    @property
    def pieces(self) -> list[slice]:
        """Returns the rows of the matrix that give each piece of its output."""
        return side_by_side(self.widths)

    def rows_of(self, expert: int) -> list[slice]:
        """Returns an expert's rows in each piece."""
        runs = ((piece.start, (piece.stop - piece.start) // self.experts) for piece in self.pieces)
        return [slice(start + expert * rows, start + (expert + 1) * rows) for start, rows in runs]

    @property
    def rows_by_module(self) -> dict[str, slice]:
        rows = self.module_rows or (self.widths if len(self.modules) > 1 else [sum(self.widths)])
        return dict(zip(self.modules, side_by_side(rows), strict=True))


@dataclass(frozen=True)
class SlicedLinear(Linear):
    """The checkpoint has it as a part of a matrix that serves all layers."""

    whole: Shape = ()
    part: tuple[slice, ...] = ()

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        yield f"{self.modules[0]}.weight", self.whole

    def _stacked(self, read: Read, kind: str) -> Array:
        return read(f"{self.modules[0]}.{kind}", self.part)


@dataclass(frozen=True)
class StackedLinear(Linear):
    """The checkpoint has all its experts in one tensor, ``[experts, pieces * rows, inputs]``."""

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        shape = self.experts, sum(self.widths) // self.experts, self.inputs
        yield f"{self.modules[0]}.weight", shape

    def _stacked(self, read: Read, kind: str) -> Array:
        by_expert = read(f"{self.modules[0]}.{kind}").reshape(self.experts, len(self.widths), -1)
        return by_expert.swapaxes(0, 1)


@dataclass(frozen=True)
class NormedLinear(Linear):
    """A linear layer that normalises its inputs first."""

    norm: RmsNorm = field(kw_only=True)

    def __call__(self, ops: Ops[T], x: T) -> T:
        return ops.linear(self.norm(ops, x), self)

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        return chain(super().tensors(), self.norm.tensors())

    def loaded(self, read: Read) -> "NormedLinear":
        return replace(cast(NormedLinear, super().loaded(read)), norm=self.norm.loaded(read))


def side_by_side(widths: Iterable[int]) -> list[slice]:
    return list(starmap(slice, pairwise([0, *accumulate(widths)])))
