"""Reuse of the KV cache between requests that begin alike."""

from threading import Event

import numpy as np

from edgekit._arrays import Array
from edgekit._text.decoder import Decoder


class PrefixCache:
    """Remembers what is in a decoder's cache, and computes only the rest of a sequence."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._cached: list[int] = []

    def logits(self, ids: list[int], *, rows: int = 1, cancel: Event | None = None) -> Array:
        """The logits after each of the last ``rows`` of ``ids``."""
        kept = min(self._shared_length(ids), len(ids) - rows, self._decoder.length)
        del self._cached[kept:]
        self._decoder.truncate(kept)
        logits = self._decoder.extend(np.array(ids[kept:], np.int64), logits=rows, cancel=cancel)
        self._cached += ids[kept:]
        return logits

    def clear(self) -> None:
        self._cached.clear()

    def _shared_length(self, ids: list[int]) -> int:
        if ids[: len(self._cached)] == self._cached:  # Every step of decoding.
            return len(self._cached)
        pairs = enumerate(zip(ids, self._cached, strict=False))
        return next((index for index, (new, old) in pairs if new != old), len(ids))
