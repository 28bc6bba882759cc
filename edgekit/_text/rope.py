"""Rotary tables. They are built at load time, so a bundle serves any context."""

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.manifest import Rope


def rope_tables(rope: Rope, context: int) -> tuple[Array, Array]:
    """Cosines and sines, each float32 ``[context, rotary channels / 2]``."""
    frequencies = rope.frequencies
    if rope.long_frequencies and rope.long_above and context > rope.long_above:
        frequencies = rope.long_frequencies
    angles = np.outer(np.arange(context, dtype=np.float64), frequencies)
    cos, sin = (rope.scale * wave(angles) for wave in (np.cos, np.sin))
    return cos.astype(np.float32), sin.astype(np.float32)
