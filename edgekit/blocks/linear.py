"""A matrix product. These are what quantizers work on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, starmap

import numpy as np

from edgekit.blocks.block import Block, Read, Shape, weights
from edgekit.blocks.ops import Ops, T
from edgekit.common.arrays import Array


@dataclass(frozen=True)
class Linear(Block):
    #: Its name in the bundle's manifest.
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
        def stacked(kind: str) -> Array:
            tensors = [read(f"{module}.{kind}") for module in self.modules]
            return np.concatenate(tensors) if len(tensors) > 1 else tensors[0]

        weight = stacked("weight").reshape(-1, self.inputs)
        bias = stacked("bias") if self.has_bias else None
        if self.factors:
            of_row = np.concatenate([np.full(*run, np.float32) for run in self.factors])
            weight, bias = weight * of_row[:, None], None if bias is None else bias * of_row
        return replace(self, weight=weight, bias=bias)

    def scaled(self, *factors: float, widths: tuple[int, ...] = ()) -> "Linear":
        """Returns it with a factor on each piece of its output, or on each of ``widths``."""
        return replace(self, factors=tuple(zip(widths or self.widths, factors, strict=True)))

    @property
    def pieces(self) -> list[slice]:
        """Returns the rows of the matrix that give each piece of its output."""
        return side_by_side(self.widths)

    @property
    def rows_by_module(self) -> dict[str, slice]:
        rows = self.module_rows or (self.widths if len(self.modules) > 1 else [sum(self.widths)])
        return dict(zip(self.modules, side_by_side(rows), strict=True))


def side_by_side(widths: Iterable[int]) -> list[slice]:
    return list(starmap(slice, pairwise([0, *accumulate(widths)])))
