"""Sequences of any length in a KV cache of a fixed size."""

from threading import Event

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import ContextOverflowError, InputError
from edgekit.llm.decoders.chunked import ChunkedDecoder, runs_of
from edgekit.llm.decoders.kv_entries import Kept

POLICIES = ("window", "scored")
MIN_BUDGET = 16
MAX_TOKENS = 1 << 20


class EvictingDecoder:
    """When its decoder is full, it keeps the first entries, the latest, and the best in between.

    The first are the attention sinks. A runtime that hides its cache computes the latest again.
    """

    def __init__(
        self,
        decoder: ChunkedDecoder,
        policy: str,
        capacity: int = MAX_TOKENS,
        *,
        only_guesses: bool = False,
    ) -> None:
        """A draft ``only_guesses``. It may go back a little past an eviction, with fewer tokens."""
        self._decoder, self._evictor, budget = decoder, decoder.evictor(), decoder.capacity
        if policy == "scored" and self._evictor is None:
            raise InputError("This bundle's runtime hides its KV cache. Use `kv_policy='window'`.")
        self._sinks = max(budget // 16, 4)
        self._scored = 5 * budget // 16 if policy == "scored" else 0
        freed = budget // 8 if self._evictor else budget // 2
        self._recent = budget - self._sinks - self._scored - freed
        #: With fewer entries than an eviction leaves, a fresh sequence would not have had it yet.
        self._fewest_entries = budget - freed - (self._recent // 2 if only_guesses else 0)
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
                self._inputs += [] if self._evictor else list(piece)
                self.length += len(piece)
        except BaseException:
            self.truncate(min(before, self.length))
            raise
        return results[0] if len(results) == 1 else np.concatenate(results)

    def resumes_at(self, length: int) -> int:
        if self._starts_over_at(length):
            return 0
        resumed = self._decoder.resumes_at(length - self.evicted) + self.evicted
        return 0 if self._starts_over_at(resumed) else resumed

    def truncate(self, length: int) -> None:
        """What was evicted cannot come back, so going back past an eviction forgets everything."""
        evicted = self.evicted
        if self._starts_over_at(length):
            length = evicted = 0
        self._decoder.truncate(length - evicted)
        del self._inputs[length - evicted :]
        self.length = length

    def _starts_over_at(self, length: int) -> bool:
        return self.evicted > 0 and length - self.evicted < self._fewest_entries

    def _evict(self) -> None:
        length, self.length = self.length, 0  # If this is cut short, nothing is left.
        decoder, kept = self._decoder, self._sinks + self._scored + self._recent
        try:
            if self._evictor:
                self._evictor(Kept(self._sinks, self._scored, self._recent))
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
