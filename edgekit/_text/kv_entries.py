"""The entries of a KV cache that lies in our own arrays."""

from collections.abc import Callable

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.manifest import Text
from edgekit._errors import BundleError
from edgekit._text.decoder_state import Roles

#: Gives each head's slots that stay, in rising order. Its argument computes one layer's keys
#: ``[heads, slots, head_dim]``, without their positions.
Choose = Callable[[Callable[[], Array]], Array]


class KvEntries:
    def __init__(self, text: Text, arrays: Roles) -> None:
        self._arrays, kv = arrays, text.kv_cache
        self._ropes = kv.ropes or [0] * kv.layers
        known = kv.ropes or len(text.ropes) == 1
        if not known or len(self._ropes) != kv.layers or max(self._ropes) >= len(text.ropes):
            raise BundleError("This bundle does not say which rope each layer has. Convert again.")

    def keep(self, choose: Choose) -> None:
        """Moves the chosen entries of a full cache to its front. Their positions move too.

        So no position is ever larger than the cache, however long the sequence grows.
        """
        for layer, rope in enumerate(self._ropes):
            keys, values = (self._arrays[role, layer][0] for role in ("keys", "values"))
            cos, sin = (self._arrays[role, rope] for role in ("rope_cos", "rope_sin"))
            cos, sin = cos / cos[0], sin / cos[0]  # YaRN's factor is in the keys already.
            slots = choose(lambda: _turned_back(keys, cos, sin))  # noqa: B023 (called at once)
            heads, count = np.arange(len(keys))[:, None], slots.shape[1]
            distance = slots - np.arange(count)
            moved = _turned_back(keys[heads, slots], cos[distance], sin[distance])
            # In int8, both channels of a rotary pair have one scale, so their codes can be turned.
            keys[:, :count] = np.rint(moved).clip(-127, 127) if keys.dtype == np.int8 else moved
            values[:, :count] = values[heads, slots]


def _turned_back(keys: Array, cos: Array, sin: Array) -> Array:
    pairs = cos.shape[-1]
    first, second, rest = np.split(keys.astype(np.float32, copy=False), [pairs, 2 * pairs], axis=-1)
    return np.concatenate([first * cos + second * sin, second * cos - first * sin, rest], axis=-1)
