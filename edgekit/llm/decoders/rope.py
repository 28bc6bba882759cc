"""Rotary tables. They are built at load time, so a bundle serves any context."""

import numpy as np

from edgekit.bundle.manifest import Rope
from edgekit.common.arrays import Array


def rope_tables(rope: Rope, context: int) -> tuple[Array, Array]:
    """Cosines and sines, each float32 ``[context, rotary channels / 2]``."""
    frequencies = rope.frequencies
    if rope.long_frequencies and rope.long_above and context > rope.long_above:
        frequencies = rope.long_frequencies
    angles = np.outer(np.arange(context, dtype=np.float64), frequencies)
    cos, sin = (rope.scale * wave(angles) for wave in (np.cos, np.sin))
    return cos.astype(np.float32), sin.astype(np.float32)


def turned(heads: Array, cos: Array, sin: Array) -> Array:
    """Turns each pair of channels by its angle. Channels beyond the pairs stay as they are."""
    pairs = cos.shape[-1]
    first, second, rest = np.split(heads, [pairs, 2 * pairs], axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)
