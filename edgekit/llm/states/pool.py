"""Sequences that a decoder had to drop, kept in memory in case a prompt begins like one again."""

from collections.abc import Sequence

from edgekit.llm.decoders.chunked import Saved
from edgekit.llm.decoders.prefix_cache import PrefixCache, shared_length
from edgekit.llm.reuse import EarlierSequence

#: Copying a cache pays only if it saves computing this many tokens.
_FEWEST_TOKENS = 32


class PrefixPool:
    def __init__(self, cache: PrefixCache, budget_bytes: float) -> None:
        self._cache, self._budget_bytes = cache, budget_bytes
        #: The one that was used longest ago comes first.
        self._entries: list[tuple[EarlierSequence, Saved]] = []

    @property
    def sequences(self) -> list[EarlierSequence]:
        return [sequence for sequence, _ in self._entries]

    def exchange(self, live: EarlierSequence, live_length: int, lengths: Sequence[int]) -> int:
        """Gives the decoder whichever sequence saves a prompt the most, and keeps the live one.

        ``lengths`` says how many tokens each of ``sequences`` would save. Returns the number that
        an entry saves, or 0 if the live sequence stays.
        """
        length = max(lengths, default=0)
        pays = length >= live_length + _FEWEST_TOKENS
        best = self._entries.pop(lengths.index(length)) if pays else None
        if best and len(best[0].keys) - length >= _FEWEST_TOKENS:
            self._entries.append(best)  # The prompt leaves much of it unused.
        if len(live.keys) - live_length >= _FEWEST_TOKENS and live.origin.reuse != "none":
            self._keep(live)
        if best is None:
            return 0
        self._cache.restore(best[0].keys, best[1])
        return length

    def clear(self) -> None:
        self._entries.clear()

    def _keep(self, live: EarlierSequence) -> None:
        if (size := self._cache.saver.saved_bytes(len(live.keys))) > self._budget_bytes:
            return
        self._entries = [e for e in self._entries if not _all_but_repeats(live, e[0])]
        self._make_room(size)
        saved = self._cache.save()
        self._entries.append((EarlierSequence(live.keys, live.origin, saved.resumes_at), saved))
        self._make_room(0)

    def _make_room(self, size_bytes: int) -> None:
        while sum(saved.size_bytes for _, saved in self._entries) + size_bytes > self._budget_bytes:
            del self._entries[0]


def _all_but_repeats(new: EarlierSequence, old: EarlierSequence) -> bool:
    """Says whether the old sequence is of no more use. A loss shows, so origins count too."""
    asked = max(len(old.origin.messages) - 1, 1) if old.origin.messages else 0  # Not the reply.
    return (
        new.origin.may_share_with(old.origin)
        and new.origin.equal_messages(old.origin) >= asked
        and len(old.keys) - new.resumes_at(shared_length(new.keys, old.keys)) < _FEWEST_TOKENS
    )
