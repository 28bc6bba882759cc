"""Mixers whose memory has a fixed size: Mamba-2, and the gated delta rule.

In both, each head keeps a matrix ``S`` of ``[key_dim, value_dim]``. For each token::

    step = softplus(control + step_bias)
    S *= exp(-rate * step)
    S += outer(key, written)
    output = query @ S + skip * value

Mamba-2 writes ``step * value``. The delta rule first scales queries and keys to unit length, and
queries by ``key_dim ** -0.5`` too. It writes ``sigmoid(strength) * (value - key @ S)``, and has no
skip.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgekit.common.arrays import Array
from edgekit_zoo.blocks.block import Block, Read, RecurrentState, Shape, weights
from edgekit_zoo.blocks.convolution import Convolution
from edgekit_zoo.blocks.linear import side_by_side
from edgekit_zoo.blocks.norms import GroupedNorm
from edgekit_zoo.blocks.ops import RecurrentOps, T
from edgekit_zoo.blocks.residual import Branch

#: Is added to the squared length of a query or a key.
LENGTH_EPSILON = 1e-6


@dataclass(frozen=True)
class Recurrence(Block):
    module: str
    heads: int
    #: Runs of heads share their queries and keys.
    key_heads: int
    key_dim: int
    value_dim: int
    is_delta: bool
    step_bias: Array = weights()  # These three have a number for each head.
    rate: Array = weights()
    skip: Array = weights()

    @property
    def widths(self) -> tuple[int, int, int]:
        """Sizes of queries, keys and values for the delta rule, and the reverse for Mamba-2."""
        keys, values = self.key_heads * self.key_dim, self.heads * self.value_dim
        return (keys, keys, values) if self.is_delta else (values, keys, keys)

    @property
    def pieces(self) -> list[slice]:
        """Returns the channels of its input that are queries, keys and values."""
        pieces = side_by_side(self.widths)
        return pieces if self.is_delta else pieces[::-1]

    @property
    def state(self) -> RecurrentState:
        return RecurrentState((1, self.heads, self.key_dim, self.value_dim))

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        names = ["dt_bias", "A_log"] if self.is_delta else ["dt_bias", "A_log", "D"]
        return ((f"{self.module}.{name}", (self.heads,)) for name in names)

    def loaded(self, read: Read) -> "Recurrence":
        bias, rate = read(f"{self.module}.dt_bias"), np.exp(read(f"{self.module}.A_log"))
        skip = np.zeros_like(rate) if self.is_delta else read(f"{self.module}.D")
        return replace(self, step_bias=bias, rate=rate, skip=skip)


@dataclass(frozen=True)
class RecurrentMixer(Branch):
    """A branch whose reader gives a gate, the convolution's input and the recurrence's controls."""

    convolution: Convolution
    recurrence: Recurrence
    norm: GroupedNorm | None
    gates_before_norm: bool

    def __call__(self, ops: RecurrentOps[T], x: T) -> T:
        gate, inputs, controls = ops.project(x, self.reader)
        convolved = ops.activate(self.convolution(ops, inputs), "silu")
        mixed = ops.recur(convolved, controls, self.recurrence)
        if self.norm and not self.gates_before_norm:
            mixed = self.norm(ops, mixed)
        mixed = ops.multiply(mixed, ops.activate(gate, "silu"))
        if self.norm and self.gates_before_norm:
            mixed = self.norm(ops, mixed)
        return self.writer(ops, mixed)
