"""The two ends of a decoder: from token ids to the residual stream, and from that to logits."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from edgekit.common.arrays import Array
from edgekit_zoo.blocks.block import Block
from edgekit_zoo.blocks.linear import Linear
from edgekit_zoo.blocks.norms import RmsNorm
from edgekit_zoo.blocks.ops import Ops, SharingOps, T
from edgekit_zoo.blocks.per_layer import IDS


@dataclass(frozen=True)
class Embedding(Block):
    table: Linear
    scale: float
    #: Whether the layers look the tokens up too.
    shares_ids: bool = False

    def __call__(self, ops: Ops[T], x: T) -> T:
        if self.shares_ids:
            cast(SharingOps[T], ops).shared[IDS] = x
        rows = ops.look_up(x, self.table)
        return rows if self.scale == 1 else ops.scale(rows, self.scale)


@dataclass(frozen=True)
class Rotation:
    """The Kronecker product of two symmetric orthogonal matrices. It is its own inverse."""

    left: Array
    right: Array

    def __call__(self, rows: Array) -> Array:
        mixed = rows.reshape(-1, len(self.right)) @ self.right
        grids = mixed.reshape(-1, len(self.left), len(self.right))
        return np.asarray((self.left @ grids).reshape(rows.shape))


@dataclass(frozen=True)
class RotatedGain:
    """A norm's gain in a rotated model: rotate back, multiply by it, and rotate again."""

    basis: Rotation
    gain: Array

    def __call__(self, rows: Array) -> Array:
        return self.basis(self.basis(rows) * self.gain)

    @property
    def matrix(self) -> Array:
        return self(np.eye(len(self.gain), dtype=np.float32))


@dataclass(frozen=True)
class Head(Block):
    norm: RmsNorm
    linear: Linear
    #: If set, logits approach this size and never pass it.
    softcap: float | None
    rotated_gain: RotatedGain | None = None

    def __call__(self, ops: Ops[T], x: T) -> T:
        logits = self.linear(ops, self.linear_inputs(ops, x))
        if self.softcap is None:
            return logits
        return ops.scale(ops.activate(ops.scale(logits, 1 / self.softcap), "tanh"), self.softcap)

    def linear_inputs(self, ops: Ops[T], x: T) -> T:
        x = self.norm(ops, x)
        return ops.select_rows(ops.apply_gain(x, self.rotated_gain) if self.rotated_gain else x)
