"""Choosing and moving the entries of a KV cache that lies in NumPy's arrays.

The CPU engine does the same to its own cache, in native/engine/eviction.c.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edgekit.bundle.text import Rope, Text
from edgekit.common.arrays import Array
from edgekit.errors import BundleError
from edgekit.llm.decoders.arrays import rope_tables, turned

_NEIGHBOURS = 14


class Kept(NamedTuple):
    """How many entries stay: the first, the most distinctive in between, and the latest."""

    sinks: int
    scored: int
    recent: int


#: Moves the entries that stay to the front of a full cache. Their positions move too, so no
#: position is ever larger than the cache, however long the sequence grows.
Evict = Callable[[Kept], None]


def ropes_of_layers(text: Text) -> list[Rope | None]:
    kv = text.kv_cache
    indices: Sequence[int | None] = kv.ropes or [0] * kv.layers
    known = (kv.ropes or len(text.ropes) == 1) and len(indices) == kv.layers
    if not known or not set(indices) <= {None, *range(len(text.ropes))}:
        raise BundleError("This bundle does not say which rope each layer has. Convert again.")
    return [None if index is None else text.ropes[index] for index in indices]


def distinctness(keys: Array, neighbours: int) -> Array:
    """Returns each key's Mahalanobis distance from those of its head.

    It needs no query or training.
    """
    centred = keys - keys.mean(axis=1, keepdims=True)
    covariance = centred.transpose(0, 2, 1) @ centred / keys.shape[1]
    ridge = 1e-3 * np.square(centred).mean(axis=(1, 2), keepdims=True) + 1e-12
    inverse = np.linalg.inv(covariance + ridge * np.eye(keys.shape[2], dtype=keys.dtype))
    scores = (centred @ inverse * centred).sum(axis=-1)
    # A fact is of use only with the words around it.
    padded = np.pad(scores, [(0, 0), (neighbours, neighbours)], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * neighbours + 1, axis=1)
    return np.asarray(windows.mean(axis=-1))


class KvEntries:
    def __init__(self, text: Text, capacity: int, layers: Sequence[tuple[Array, Array]]) -> None:
        """``layers`` has each layer's keys and values, as ``[heads, slots, head_dim]``."""
        self._layers, self._ropes = layers, ropes_of_layers(text)
        self._tables = {id(rope): rope_tables(rope, capacity) for rope in text.ropes}

    def evict(self, kept: Kept) -> None:
        for (keys, values), rope in zip(self._layers, self._ropes, strict=True):
            slots = self._staying(keys, rope, kept)
            heads, count = np.arange(len(keys))[:, None], slots.shape[1]
            moved = self._moved_back(keys[heads, slots], rope, slots - np.arange(count))
            # In int8, a rotary pair's channels have one scale, so their codes can be turned.
            keys[:, :count] = np.rint(moved).clip(-127, 127) if keys.dtype == np.int8 else moved
            values[:, :count] = values[heads, slots]

    def _staying(self, keys: Array, rope: Rope | None, kept: Kept) -> Array:
        """Returns each head's slots that stay, in rising order."""
        slots = np.arange(keys.shape[1])
        if not kept.scored:
            return np.concatenate([slots[: kept.sinks], slots[-kept.recent :]])[None]
        unturned = self._moved_back(keys, rope, slots)
        scores = distinctness(unturned, min(_NEIGHBOURS, kept.scored // 4))
        scores[:, : kept.sinks] = scores[:, -kept.recent :] = np.inf
        return np.sort(np.argsort(-scores, axis=1, kind="stable")[:, : sum(kept)], axis=1)

    def _moved_back(self, keys: Array, rope: Rope | None, distances: Array) -> Array:
        keys = keys.astype(np.float32, copy=False)
        if rope is None:
            return keys
        cos, sin = self._tables[id(rope)]
        # Dividing by the first row takes out YaRN's factor, which is in the keys already.
        return turned(keys, cos[distances] / cos[0], -sin[distances] / cos[0])
