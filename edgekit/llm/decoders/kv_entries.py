"""The entries of a KV cache that edgekit can reach."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np

from edgekit.bundle.manifest import Text
from edgekit.common.arrays import Array
from edgekit.errors import BundleError
from edgekit.llm.decoders.arrays import rope_tables, turned

#: Gives each head's slots that stay, in rising order. Its argument computes one layer's keys
#: ``[heads, slots, head_dim]``, without their positions.
Choose = Callable[[Callable[[], Array]], Array]
#: Lends one layer's keys and values, each ``[heads, slots, head_dim]``, to be edited.
EditLayer = Callable[[int], AbstractContextManager[tuple[Array, Array]]]


class KvEntries:
    def __init__(self, text: Text, capacity: int, edit_layer: EditLayer) -> None:
        self._edit_layer, kv = edit_layer, text.kv_cache
        self._tables = [rope_tables(rope, capacity) for rope in text.ropes]
        self._ropes: Sequence[int | None] = kv.ropes or [0] * kv.layers
        known = (kv.ropes or len(text.ropes) == 1) and len(self._ropes) == kv.layers
        if not known or not set(self._ropes) <= {None, *range(len(text.ropes))}:
            raise BundleError("This bundle does not say which rope each layer has. Convert again.")

    def keep(self, choose: Choose) -> None:
        """Moves the chosen entries of a full cache to its front. Their positions move too.

        So no position is ever larger than the cache, however long the sequence grows.
        """
        for layer, rope in enumerate(self._ropes):
            with self._edit_layer(layer) as (keys, values):
                slots = choose(partial(self._moved_back, keys, rope, slice(None)))
                heads, count = np.arange(len(keys))[:, None], slots.shape[1]
                moved = self._moved_back(keys[heads, slots], rope, slots - np.arange(count))
                # In int8, a rotary pair's channels have one scale, so their codes can be turned.
                keys[:, :count] = np.rint(moved).clip(-127, 127) if keys.dtype == np.int8 else moved
                values[:, :count] = values[heads, slots]

    def _moved_back(self, keys: Array, rope: int | None, distances: Array | slice) -> Array:
        keys = keys.astype(np.float32, copy=False)
        if rope is None:
            return keys
        cos, sin = self._tables[rope]
        # Dividing by the first row takes out YaRN's factor, which is in the keys already.
        return turned(keys, cos[distances] / cos[0], -sin[distances] / cos[0])
