"""An int8 KV cache: each channel of each head gets a fixed scale from calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgekit._arrays import Array
from edgekit._progress import track
from edgekit_converters.text.float_model import FloatModel, Head, Layer
from edgekit_converters.text.forward import Forward

_WINDOWS = 8
#: Other text goes a little beyond what calibration saw.
_HEADROOM = 1.15


@dataclass(frozen=True)
class QuantizeCache:
    #: For keys and for values ``[heads, head_dim]``, by the name of the layer's ``qkv``.
    scales: dict[str, tuple[Array, Array]] = field(repr=False)

    @staticmethod
    def calibrated(model: FloatModel, windows: Sequence[Array], context: int) -> "QuantizeCache":
        forward, table, scales = Forward(model.spec, context), model.embedding().weight, {}
        spread = windows[:: -(-len(windows) // _WINDOWS)]
        states = [forward.embed(table, window[None]) for window in spread]
        del table
        for index in track(range(len(model.spec.layers)), "Calibrating the KV cache"):
            layer = model.layer(index)
            entries = zip(*(forward.entries(layer, hidden) for hidden in states), strict=True)
            keys, values = (np.concatenate(side, axis=2)[0] for side in entries)
            # At some position, either channel of a rotary pair holds the pair's whole length.
            pairs = len(model.spec.ropes[layer.spec.rope].frequencies)
            keys[..., : 2 * pairs] = np.tile(np.hypot(*np.split(keys[..., : 2 * pairs], 2, -1)), 2)
            scales[layer.qkv.name] = _scales(keys), _scales(values)
            states = [forward.layer(layer, hidden) for hidden in states]
        return QuantizeCache(scales)

    def embedding(self, table: Array) -> Array:
        return table

    def layer(self, layer: Layer) -> Layer:
        return replace(layer, kv_scales=self.scales[layer.qkv.name])

    def head(self, head: Head) -> Head:
        return head


def _scales(entries: Array) -> Array:
    largest = np.maximum(np.abs(entries).max(axis=1), 1e-6)
    return np.asarray(largest * (_HEADROOM / 127), np.float32)
