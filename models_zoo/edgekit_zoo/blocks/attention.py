"""Attention, in which groups of query heads may share one head of keys and values."""

from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgekit.bundle.text import Rope
from edgekit.common.arrays import Array
from edgekit_zoo.blocks.block import KvCache, Read
from edgekit_zoo.blocks.norms import RmsNorm
from edgekit_zoo.blocks.ops import Feature, Ops, T
from edgekit_zoo.blocks.residual import Branch


@dataclass(frozen=True)
class Attention(Branch):
    """Attention over all earlier tokens, or over a window.

    Its reader gives queries, keys and values.
    """

    name: str
    head_dim: int
    #: Multiplies the scores before the softmax.
    scale: float
    #: ``None`` in a layer without positions.
    rope: Rope | None = None
    q_norm: RmsNorm | None = None
    k_norm: RmsNorm | None = None
    v_norm: RmsNorm | None = None
    #: How many tokens each token sees, itself included. ``None`` is all that came before it.
    window: int | None = None
    #: If set, scaled scores approach this size and never pass it.
    softcap: float | None = None
    #: An encoder's attention is not causal: every token sees every other, and nothing is kept.
    causal: bool = True
    #: If set, the cache is int8, with these scales for keys and values ``[kv_heads, head_dim]``.
    kv_scales: tuple[Array, Array] | None = None

    def __call__(self, ops: Ops[T], x: T) -> T:
        return self.writer(ops, self._attended(ops, ops.project(x, self.reader)))

    def _attended(self, ops: Ops[T], pieces: list[T]) -> T:
        queries, keys, values = self._in_heads(ops, pieces)
        return ops.attend(queries, keys, values, self)

    def _in_heads(self, ops: Ops[T], pieces: list[T]) -> list[T]:
        """Splits, normalises and turns the queries, and the keys and values if they are given."""
        norms, heads = (self.q_norm, self.k_norm, self.v_norm), []
        for piece, width, norm in zip(pieces, self.reader.widths, norms, strict=False):
            split = ops.split_heads(piece, width // self.head_dim, self.head_dim)
            heads.append(norm(ops, split) if norm else split)
        if self.rope:
            heads[:2] = [ops.rotate(each, self.rope) for each in heads[:2]]
        return heads

    @property
    def cache_name(self) -> str:
        """The name of the block whose cache it reads."""
        return self.name

    @property
    def needs(self) -> Set[Feature]:
        return {"cap on attention's scores"} if self.softcap else set()

    @property
    def heads(self) -> int:
        return self.reader.widths[0] // self.head_dim

    @property
    def kv_heads(self) -> int:
        return self.reader.widths[1] // self.head_dim

    @property
    def rotates_whole_head(self) -> bool:
        return self.rope is not None and 2 * len(self.rope.frequencies) == self.head_dim

    @property
    def state(self) -> KvCache | None:
        return KvCache(self.kv_heads, self.head_dim, self.window) if self.causal else None


@dataclass(frozen=True)
class GatedAttention(Attention):
    """Attention whose reader gives a fourth piece. Its sigmoid multiplies what the heads found."""

    def __call__(self, ops: Ops[T], x: T) -> T:
        *pieces, gate = ops.project(x, self.reader)
        half = ops.scale(self._attended(ops, pieces), 0.5)
        swing = ops.activate(ops.scale(gate, 0.5), "tanh")  # The sigmoid is (1 + swing) / 2.
        return self.writer(ops, ops.add(half, ops.multiply(half, swing)))

    @property
    def checkpoint_rows(self) -> Array:
        """Returns each row's place in the checkpoint, where a head's gate follows its query."""
        paired = 2 * self.heads * self.head_dim
        queries, gates = np.arange(paired).reshape(self.heads, 2, -1).swapaxes(0, 1)
        return np.asarray(np.r_[queries.ravel(), paired : sum(self.reader.widths), gates.ravel()])

    def loaded(self, read: Read) -> "GatedAttention":
        block, order = super().loaded(read), self.checkpoint_rows
        reader = block.reader
        bias = None if reader.bias is None else reader.bias[order]
        return replace(block, reader=replace(reader, weight=reader.weight[order], bias=bias))


@dataclass(frozen=True)
class LendingAttention(Attention):
    """Later layers read its cache too."""

    def __call__(self, ops: Any, x: Any) -> Any:
        queries, keys, values = self._in_heads(ops, ops.project(x, self.reader))
        ops.shared |= {f"{self.name}.keys": keys, f"{self.name}.values": values}
        return self.writer(ops, ops.attend(queries, keys, values, self))


@dataclass(frozen=True)
class BorrowingAttention(Attention):
    """Attention whose reader gives only queries, which attend to an earlier layer's cache."""

    lender: str = ""
    lent_heads: int = 1

    def __call__(self, ops: Any, x: Any) -> Any:
        [queries] = self._in_heads(ops, [self.reader(ops, x)])
        keys, values = (ops.shared[f"{self.lender}.{role}"] for role in ("keys", "values"))
        return self.writer(ops, ops.attend(queries, keys, values, self))

    @property
    def cache_name(self) -> str:
        return self.lender

    @property
    def kv_heads(self) -> int:
        return self.lent_heads

    @property
    def state(self) -> None:
        return None

    @property
    def needs(self) -> Set[Feature]:
        return {"values that layers share"}
