"""Attention, in which groups of query heads may share one head of keys and values."""

from dataclasses import dataclass

from edgekit.blocks.block import KvCache
from edgekit.blocks.norms import RmsNorm
from edgekit.blocks.ops import Ops, T
from edgekit.blocks.residual import Branch
from edgekit.bundle.manifest import Rope
from edgekit.common.arrays import Array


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
    #: How many tokens each token sees, itself included. ``None`` is all that came before it.
    window: int | None = None
    #: An encoder's attention is not causal: every token sees every other, and nothing is kept.
    causal: bool = True
    #: If set, the cache is int8, with these scales for keys and values ``[kv_heads, head_dim]``.
    kv_scales: tuple[Array, Array] | None = None

    def __call__(self, ops: Ops[T], x: T) -> T:
        queries, keys, values = (
            ops.split_heads(piece, width // self.head_dim, self.head_dim)
            for piece, width in zip(ops.project(x, self.reader), self.reader.widths, strict=True)
        )
        if self.q_norm and self.k_norm:
            queries, keys = self.q_norm(ops, queries), self.k_norm(ops, keys)
        if self.rope:
            queries, keys = ops.rotate(queries, self.rope), ops.rotate(keys, self.rope)
        return self.writer(ops, ops.attend(queries, keys, values, self))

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
