"""A matrix product. These are what quantizers work on."""

from collections.abc import Iterator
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
    weight: Array = weights()  # [outputs, inputs]
    bias: Array | None = None

    def __call__(self, ops: Ops[T], x: T) -> T:
        return ops.linear(x, self)

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        rows = self.widths if len(self.modules) > 1 else [sum(self.widths)]
        for module, outputs in zip(self.modules, rows, strict=True):
            yield f"{module}.weight", (outputs, self.inputs)
            if self.has_bias:
                yield f"{module}.bias", (outputs,)

    def loaded(self, read: Read) -> "Linear":
        def stacked(kind: str) -> Array:
            tensors = [read(f"{module}.{kind}") for module in self.modules]
            return np.concatenate(tensors) if len(tensors) > 1 else tensors[0]

        weight = stacked("weight").reshape(-1, self.inputs)
        return replace(self, weight=weight, bias=stacked("bias") if self.has_bias else None)

    @property
    def pieces(self) -> list[slice]:
        """Returns the rows of the matrix that give each piece of its output."""
        return list(starmap(slice, pairwise([0, *accumulate(self.widths)])))
