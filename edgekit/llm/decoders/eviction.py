"""Sequences of any length in a KV cache of a fixed size."""

from collections.abc import Callable
from threading import Event

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import ContextOverflowError, InputError
from edgekit.llm.decoders.chunked import ChunkedDecoder, runs_of

POLICIES = ("window", "scored")
MIN_BUDGET = 16
MAX_TOKENS = 1 << 20

_NEIGHBOURS = 14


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


class EvictingDecoder:
    """When its decoder is full, it keeps the first entries, the latest, and the best in between.

    The first are the attention sinks. A runtime that hides its cache computes the latest again.
    """

    def __init__(self, decoder: ChunkedDecoder, policy: str, capacity: int = MAX_TOKENS) -> None:
        self._decoder, self._entries, budget = decoder, decoder.entries(), decoder.capacity
        if policy == "scored" and self._entries is None:
            raise InputError("This bundle's runtime hides its KV cache. Use `kv_policy='window'`.")
        self._sinks = max(budget // 16, 4)
        self._scored = 5 * budget // 16 if policy == "scored" else 0
        freed = budget // 8 if self._entries else budget // 2
        self._recent = budget - self._sinks - self._scored - freed
        self.capacity, self.length = capacity, 0
        #: The input of each slot, kept for a runtime that must compute it again.
        self._inputs: list[Array] = []

    @property
    def room(self) -> int:
        """How many tokens fit before any more are evicted."""
        return self._decoder.capacity - self._decoder.length

    @property
    def evicted(self) -> int:
        return self.length - self._decoder.length

    def extend(self, inputs: Array, *, logits: int = 1, cancel: Event | None = None) -> Array:
        if self.length + len(inputs) > self.capacity:
            raise ContextOverflowError(self.length + len(inputs), self.capacity)
        results, before = [], self.length
        try:
            while len(inputs):
                if not self.room:
                    self._evict()
                piece, inputs = inputs[: self.room], inputs[self.room :]
                wanted = min(max(logits - len(inputs), 0), len(piece))
                results.append(self._decoder.extend(piece, logits=wanted, cancel=cancel))
                self._inputs += [] if self._entries else list(piece)
                self.length += len(piece)
        except BaseException:
            self.truncate(min(before, self.length))
            raise
        return results[0] if len(results) == 1 else np.concatenate(results)

    def truncate(self, length: int) -> None:
        """What was evicted cannot come back, so going far back forgets everything."""
        evicted = self.evicted
        if evicted and length - evicted < self._sinks + self._scored + self._recent // 2:
            length = evicted = 0
        self._decoder.truncate(length - evicted)
        del self._inputs[length - evicted :]
        self.length = length

    def _evict(self) -> None:
        length, self.length = self.length, 0  # If this is cut short, nothing is left.
        decoder, kept = self._decoder, self._sinks + self._scored + self._recent
        try:
            if self._entries:
                self._entries.keep(self._choose)
                decoder.truncate(kept)
            else:
                del self._inputs[self._sinks : -self._recent]
                decoder.truncate(self._sinks)
                for run in runs_of(self._inputs[self._sinks :]):
                    decoder.extend(run, logits=0)
        except BaseException:
            decoder.truncate(0)
            raise
        self.length = length

    def _choose(self, keys: Callable[[], Array]) -> Array:
        slots, sinks = np.arange(self._decoder.capacity), self._sinks
        if not self._scored:
            return np.concatenate([slots[:sinks], slots[-self._recent :]])[None]
        scores = distinctness(keys(), min(_NEIGHBOURS, self._scored // 4))
        scores[:, :sinks] = scores[:, -self._recent :] = np.inf
        best = np.argsort(-scores, axis=1, kind="stable")[:, : sinks + self._scored + self._recent]
        return np.sort(best, axis=1)
