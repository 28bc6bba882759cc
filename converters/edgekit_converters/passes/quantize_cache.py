"""An int8 KV cache: each channel of each head gets a fixed scale from calibration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgekit.common.arrays import Array
from edgekit_converters.models.float_decoder import FloatDecoder
from edgekit_converters.models.reference.ops import NumpyOps, final_states
from edgekit_zoo.blocks import Attention, Block
from edgekit_zoo.language_model import LanguageModel

_WINDOWS = 8
#: Other text goes a little beyond what calibration saw.
_HEADROOM = 1.15


class QuantizeCache:
    def __init__(self, model: FloatDecoder, windows: Sequence[Array], context: int) -> None:
        ops = _Measuring(model.spec, context)
        for _ in final_states(model, windows[:: -(-len(windows) // _WINDOWS)], ops):
            pass
        self._largest = ops.largest

    def __call__(self, block: Block) -> Block:
        return block.rewritten(Attention, self._with_scales)

    def _with_scales(self, attention: Attention) -> Attention:
        keys, values = np.float32(_HEADROOM / 127) * self._largest[attention.cache_name]
        return replace(attention, kv_scales=(keys, values))


class _Measuring(NumpyOps):
    """Notes each attention's largest keys and values, as ``[2, heads, head_dim]``."""

    def __init__(self, spec: LanguageModel, context: int) -> None:
        super().__init__(spec, context)
        self.largest: dict[str, Array] = {}

    def attend(self, queries: Array, keys: Array, values: Array, attention: Attention) -> Array:
        entries = np.abs([keys[0], values[0]])
        if attention.rope:
            # At some position, either channel of a rotary pair holds the pair's whole length.
            paired = entries[0, ..., : 2 * len(attention.rope.frequencies)]
            paired[...] = np.tile(np.hypot(*np.split(paired, 2, -1)), 2)
        so_far = self.largest.get(attention.cache_name, np.float32(1e-6))
        self.largest[attention.cache_name] = np.maximum(so_far, entries.max(axis=2))
        return super().attend(queries, keys, values, attention)
