"""Normalisation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgekit.common.arrays import Array
from edgekit_zoo.blocks.block import Block, Read, Shape, weights
from edgekit_zoo.blocks.ops import Ops, RecurrentOps, T


@dataclass(frozen=True)
class RmsNorm(Block):
    name: str
    module: str
    size: int
    epsilon: float
    #: Gemma stores each gain less this.
    offset: float = 0.0
    #: Loading folds it into the gain.
    factor: float = 1.0
    gain: Array = weights()

    def __call__(self, ops: Ops[T], x: T) -> T:
        return ops.rms_norm(x, self)

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        yield f"{self.module}.weight", (self.size,)

    def loaded(self, read: Read) -> "RmsNorm":
        gain = read(f"{self.module}.weight") + np.float32(self.offset)
        return replace(self, gain=gain * np.float32(self.factor))

    def without_gain(self) -> "RmsNorm":
        return replace(self, gain=np.ones_like(self.gain))


@dataclass(frozen=True)
class UnitNorm(RmsNorm):
    """An RMS norm without a gain."""

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        return iter(())

    def loaded(self, read: Read) -> "UnitNorm":
        return replace(self, gain=np.ones(self.size, np.float32))


@dataclass(frozen=True)
class LayerNorm(RmsNorm):
    """A norm that subtracts the mean before it divides, and adds a bias after the gain."""

    bias: Array = weights()

    def __call__(self, ops: Any, x: T) -> T:
        normed: T = ops.layer_norm(x, self)
        return normed

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        return ((f"{self.module}.{kind}", (self.size,)) for kind in ("weight", "bias"))

    def loaded(self, read: Read) -> "LayerNorm":
        return replace(self, gain=read(f"{self.module}.weight"), bias=read(f"{self.module}.bias"))


@dataclass(frozen=True)
class GroupedNorm(Block):
    """An RMS norm of each run of ``size`` channels."""

    module: str
    size: int
    groups: int
    epsilon: float
    #: Whether the checkpoint has one run's gains, which all runs use.
    shares_gain: bool = False
    gain: Array = weights()  # [groups * size]

    def __call__(self, ops: RecurrentOps[T], x: T) -> T:
        return ops.grouped_norm(x, self)

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        yield f"{self.module}.weight", (self.size * (1 if self.shares_gain else self.groups),)

    def loaded(self, read: Read) -> "GroupedNorm":
        return replace(self, gain=np.resize(read(f"{self.module}.weight"), self.groups * self.size))

    @property
    def of_one_run(self) -> RmsNorm:
        """Returns what it does to each run before the gain."""
        return RmsNorm("", self.module, self.size, self.epsilon, gain=np.ones(self.size, "f4"))
