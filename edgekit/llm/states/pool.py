"""Sequences that a decoder had to drop, kept in memory in case a prompt begins like one again."""

from edgekit.llm.decoders.chunked import Saved
from edgekit.llm.decoders.prefix_cache import PrefixCache, shared_length

#: Copying a cache pays only if it saves computing this many tokens.
_FEWEST_TOKENS = 32


class PrefixPool:
    def __init__(self, cache: PrefixCache, budget_bytes: float) -> None:
        self._cache, self._budget_bytes = cache, budget_bytes
        #: The one that was used longest ago comes first.
        self._entries: list[tuple[list[int], Saved]] = []

    def prepare(self, keys: list[int]) -> None:
        """Gives the decoder whichever sequence shares the most with a prompt."""
        live = self._cache.keys
        shared = shared_length(keys, live)
        best = max(self._entries, key=lambda entry: shared_length(keys, entry[0]), default=None)
        if best and shared_length(keys, best[0]) < shared + _FEWEST_TOKENS:
            best = None
        if best:
            self._entries = [entry for entry in self._entries if entry is not best]
        if len(live) - shared >= _FEWEST_TOKENS:
            self._keep(live)
        if best:
            self._cache.restore(*best)

    def clear(self) -> None:
        self._entries.clear()

    def _keep(self, keys: list[int]) -> None:
        if (size := self._cache.saver.saved_bytes(len(keys))) > self._budget_bytes:
            return
        # An entry that this one all but repeats is of no more use.
        self._entries = [
            e for e in self._entries if len(e[0]) - shared_length(keys, e[0]) >= _FEWEST_TOKENS
        ]
        self._make_room(size)
        self._entries.append((keys, self._cache.save()))
        self._make_room(0)

    def _make_room(self, size_bytes: int) -> None:
        while sum(saved.size_bytes for _, saved in self._entries) + size_bytes > self._budget_bytes:
            del self._entries[0]
