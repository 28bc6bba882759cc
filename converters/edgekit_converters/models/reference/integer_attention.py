"""The float model with the rounding of the engine's integer attention, and with no other."""

import numpy as np

from edgekit.common.arrays import Array
from edgekit_converters.models.formats import hadamard, in_blocks, safe_divisor
from edgekit_converters.models.reference.ops import NumpyOps, attention_weights
from edgekit_zoo.blocks.attention import Attention

#: The weights of so many positions share a scale.
_SPAN = 64


def _steps(x: Array) -> Array:
    return safe_divisor(np.abs(x).max(axis=-1, keepdims=True) / 127)


def _rounded(x: Array) -> Array:
    return np.asarray(np.rint(x / (steps := _steps(x))) * steps)


def _turned_and_rounded(heads: Array) -> Array:
    rows = in_blocks(heads.reshape(-1, heads.shape[-1]), 32).reshape(*heads.shape[:-1], -1)
    turn = hadamard(rows.shape[-1], 64)
    return _rounded((rows.reshape(-1, len(turn)) @ turn).reshape(rows.shape))


class IntegerAttentionOps(NumpyOps):
    def attend(self, queries: Array, keys: Array, values: Array, attention: Attention) -> Array:
        windows, kv_heads, tokens, _ = keys.shape
        keys, steps = _turned_and_rounded(keys), _steps(values)[:, :, None]
        queries = _turned_and_rounded(queries * attention.scale)
        queries = queries.reshape(windows, kv_heads, -1, *keys.shape[2:])
        weights = attention_weights(queries, keys[:, :, None], attention, 0)
        sums = weights.sum(axis=-1, keepdims=True)
        weights *= steps.swapaxes(-1, -2)
        spans = _rounded(in_blocks(weights.reshape(-1, tokens), _SPAN))
        weights = spans.reshape(*weights.shape[:-1], -1)[..., :tokens]
        mixed = weights @ np.rint(values[:, :, None] / steps) / sums
        return np.asarray(mixed.transpose(0, 3, 1, 2, 4).reshape(windows, tokens, -1))
