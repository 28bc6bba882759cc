"""What every graph of a decoder is given: the cache, the rotary tables, and one chunk."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from edgekit.bundle.manifest import Port
from edgekit.bundle.text import Rope, Text
from edgekit.common.arrays import Array
from edgekit.errors import InputError

#: Arrays by role and index.
Roles: TypeAlias = dict[tuple[str, int], Array]


def lasting_arrays(text: Text, capacity: int) -> Roles:
    kv = text.kv_cache
    arrays: Roles = {}
    try:
        for index, rope in enumerate(text.ropes):
            arrays["rope_cos", index], arrays["rope_sin", index] = rope_tables(rope, capacity)
        for layer, cache in enumerate(kv.shapes):
            for role in ("keys", "values"):
                # The system maps zeroed pages on first use, so empty slots cost no memory.
                arrays[role, layer] = np.zeros((1, cache.heads, capacity, cache.head_dim), kv.dtype)
        for index, shape in enumerate(text.recurrent_states):
            arrays["state", index] = np.zeros(shape, np.float32)
    except MemoryError as error:
        raise InputError(
            f"A context of {capacity} tokens does not fit in memory. Choose a smaller one."
        ) from error
    return arrays


def by_name(ports: Sequence[Port], arrays: Mapping[tuple[str, int], Array]) -> dict[str, Array]:
    """Returns those of ``arrays`` that have a port, under the port's name."""
    return {p.name: arrays[p.role, p.index] for p in ports if (p.role, p.index) in arrays}


class Chunk:
    """The arrays of one chunk. They can be filled again for another of the same shape."""

    def __init__(self, text: Text, shape: tuple[int, ...], rows: int) -> None:
        self.shape = shape, rows
        self.tokens, are_ids = shape[0], len(shape) == 1
        ids = np.empty(self.tokens if are_ids else 0, np.int64)
        embeddings = np.empty((0 if are_ids else self.tokens, text.hidden_size), np.float32)
        self._inputs: Array = ids if are_ids else embeddings
        self._offsets = np.arange(self.tokens, dtype=np.int64)[None]
        self.logits = np.empty((rows, text.vocab_size), np.float32)
        self.arrays: Roles = {
            ("token_ids", 0): ids,
            ("embeddings", 0): embeddings,
            ("positions", 0): np.empty_like(self._offsets),
            ("last_slot", 0): np.empty(1, np.int32),
            ("length", 0): np.empty((), np.int32),
            ("logit_rows", 0): np.arange(self.tokens - rows, self.tokens, dtype=np.int64),
            ("logits", 0): self.logits,
        }

    def fill(self, inputs: Array, first_slot: int) -> None:
        self._inputs[...] = inputs
        np.add(self._offsets, first_slot, out=self.arrays["positions", 0])
        self.arrays["length", 0][...] = first_slot + self.tokens
        self.arrays["last_slot", 0][0] = first_slot + self.tokens - 1


def rope_tables(rope: Rope, context: int, spare_rows: int = 0) -> tuple[Array, Array]:
    """Returns cosines and sines, each float32 ``[context + spare_rows, rotary channels / 2]``."""
    positions = np.arange(context + spare_rows, dtype=np.float64)
    angles = np.outer(positions, rope.frequencies_for(context))
    cos, sin = (rope.scale * wave(angles) for wave in (np.cos, np.sin))
    return cos.astype(np.float32), sin.astype(np.float32)


def turned(heads: Array, cos: Array, sin: Array) -> Array:
    """Turns each pair of channels by its angle. Channels beyond the pairs stay as they are."""
    pairs = cos.shape[-1]
    first, second, rest = np.split(heads, [pairs, 2 * pairs], axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)
