"""``Ops`` as a Core ML program in float16. Each signature's subclass keeps the KV cache as state.

Values are ``[tokens, channels]``, and heads ``[tokens, heads, head_dim]``. It runs in a
contained process.
"""

from abc import ABC, abstractmethod
from functools import cache
from typing import Any

import numpy as np
from coremltools.converters.mil import Builder as mb

from edgekit.bundle.text import Rope
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.llm.decoders.arrays import rope_tables
from edgekit_converters.emitters.coreml import package
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_zoo.blocks import Activation, Attention, Linear, RmsNorm, RotatedGain, apply_blocks

_half = np.float16
HIDDEN = _half(-3e4)


class CoreMlOps(ABC):
    def __init__(self, model: StoredDecoder, context: int, positions: Any, slots: Any) -> None:
        """``positions`` has each token's slot, and ``slots`` those that attention reads."""
        self._model, self.spec, self._positions, self._slots = model, model.spec, positions, slots
        self._weight = cache(lambda name: package.weight(model.matrices[name], _half))
        self._mask = cache(lambda window, group: mb.tile(x=self.bias(window), reps=[group, 1]))
        self._angles = [
            [mb.gather(x=table[:, None].astype(_half), indices=positions) for table in tables]
            for tables in (rope_tables(rope, context, spare_rows=1) for rope in model.spec.ropes)
        ]

    @abstractmethod
    def cached(self, role: str, index: int, entries: Any) -> Any:
        """Writes ``[1, heads, tokens, head_dim]`` into the state, and gives the slots to read."""

    def logits(self, ids: Any) -> Any:
        """Takes ``[1, tokens]``, and gives ``[1, tokens, vocabulary]``."""
        blocks = track(self._model.blocks, "Writing the program")
        rows = apply_blocks(blocks, self, mb.reshape(x=ids, shape=[-1]))
        return mb.expand_dims(x=rows, axes=[0], name="logits")

    def look_up(self, ids: Any, table: Linear) -> Any:
        return mb.gather(x=self._weight(table.name), indices=ids)

    def linear(self, x: Any, linear: Linear) -> Any:
        bias = None if linear.bias is None else linear.bias.astype(_half)
        return mb.linear(x=x, weight=self._weight(linear.name), bias=bias)

    def project(self, x: Any, linear: Linear) -> Any:
        return mb.split(x=self.linear(x, linear), split_sizes=list(linear.widths), axis=1)

    def rms_norm(self, x: Any, norm: RmsNorm) -> Any:
        """Normalises after dividing by the largest value, as a square would overflow float16."""
        floor = _half(norm.epsilon**0.5)
        largest = mb.maximum(x=mb.reduce_max(x=mb.abs(x=x), axes=[-1], keep_dims=True), y=floor)
        x, epsilon = mb.real_div(x=x, y=largest), mb.square(x=mb.real_div(x=floor, y=largest))
        mean_square = mb.reduce_mean(x=mb.square(x=x), axes=[-1], keep_dims=True)
        unit = mb.real_div(x=x, y=mb.sqrt(x=mb.add(x=mean_square, y=epsilon)))
        return unit if (norm.gain == 1).all() else mb.mul(x=unit, y=norm.gain.astype(_half))

    def add(self, residual: Any, update: Any) -> Any:
        return mb.add(x=residual, y=update)

    def multiply(self, x: Any, y: Any) -> Any:
        return mb.mul(x=x, y=y)

    def scale(self, x: Any, factor: float) -> Any:
        return mb.mul(x=x, y=_half(factor))

    def activate(self, x: Any, activation: Activation) -> Any:
        if activation == "gelu_tanh":
            return mb.gelu(x=x, mode="TANH_APPROXIMATION")
        return mb.silu(x=x) if activation == "silu" else mb.tanh(x=x)

    def mix(self, x: Any, matrix: Array, width: int) -> Any:
        runs = mb.matmul(x=mb.reshape(x=x, shape=[-1, len(matrix)]), y=matrix.astype(_half))
        return mb.reshape(x=runs, shape=[-1, width])

    def apply_gain(self, x: Any, gain: RotatedGain) -> Any:
        return mb.linear(x=x, weight=gain.matrix.astype(_half))

    def split_heads(self, x: Any, heads: int, head_dim: int) -> Any:
        return mb.reshape(x=x, shape=[-1, heads, head_dim])

    def rotate(self, heads: Any, rope: Rope) -> Any:
        (cos, sin), pairs = self._angles[self.spec.ropes.index(rope)], len(rope.frequencies)
        sizes = [size for size in (pairs, pairs, heads.shape[-1] - 2 * pairs) if size]
        first, second, *rest = mb.split(x=heads, split_sizes=sizes, axis=2)
        halves = [
            mb.sub(x=mb.mul(x=first, y=cos), y=mb.mul(x=second, y=sin)),
            mb.add(x=mb.mul(x=second, y=cos), y=mb.mul(x=first, y=sin)),
        ]
        return mb.concat(values=[*halves, *rest], axis=2)

    def attend(self, queries: Any, keys: Any, values: Any, attention: Attention) -> Any:
        index = self.spec.cache_index(attention)
        heads = attention.heads
        head_dim = attention.head_dim
        # Core ML's operator divides by the root of the head's size itself.
        queries = self.scale(queries, attention.scale * head_dim**0.5)
        grouped = mb.transpose(x=queries, perm=[1, 0, 2])
        mixed = mb.scaled_dot_product_attention(
            query=mb.reshape(x=grouped, shape=[1, attention.kv_heads, -1, head_dim]),
            key=self.cached("key", index, _heads_first(keys)),
            value=self.cached("value", index, _heads_first(values)),
            # The mask has a copy of its rows for each of the query heads that share a head of keys.
            attn_mask=self._mask(attention.window, heads // attention.kv_heads),
        )
        by_token = mb.transpose(x=mb.reshape(x=mixed, shape=[heads, -1, head_dim]), perm=[1, 0, 2])
        return mb.reshape(x=by_token, shape=[-1, heads * head_dim])

    def select_rows(self, x: Any) -> Any:
        return x

    def bias(self, window: int | None) -> Any:
        """Returns ``[tokens, slots]``, which hides what a token must not see."""
        distance = mb.sub(x=mb.expand_dims(x=self._positions, axes=[1]), y=self._slots)
        hidden = mb.less(x=distance, y=0)
        if window:
            hidden = mb.logical_or(x=hidden, y=mb.greater_equal(x=distance, y=window))
        return mb.mul(x=mb.cast(x=hidden, dtype="fp16"), y=HIDDEN)


def _heads_first(entries: Any) -> Any:
    return mb.expand_dims(x=mb.transpose(x=entries, perm=[1, 0, 2]), axes=[0])
