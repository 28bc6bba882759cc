"""Cheap guesses at the next tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from edgekit.llm.decoders.chunked import Decoder
from edgekit.llm.decoders.prefix_cache import PrefixCache

_SEARCHED_TOKENS = 8192
_LONGEST_MATCH = 12


@dataclass(frozen=True)
class Guess:
    token: int
    #: Guesses of one drafter with equal priors are alike, and their real odds are learnt together.
    prior: float


class Drafter(Protocol):
    #: Whether a guess takes time that counts.
    is_costly: bool

    def guesses(self, ids: Sequence[int]) -> Iterator[Guess]:
        """Yields guesses at the tokens after ``ids``.

        Each follows the earlier ones, and is computed only when asked for.
        """


class PromptLookup:
    """Guesses what followed the last time that the sequence ended in the same way."""

    is_costly = False

    def guesses(self, ids: Sequence[int]) -> Iterator[Guess]:
        text, matched, follows = "".join(map(chr, ids[-_SEARCHED_TOKENS:])), 0, 0
        while matched < _LONGEST_MATCH and (at := text.rfind(text[-matched - 1 :], 0, -1)) >= 0:
            matched += 1
            follows = at + matched
        while matched:
            yield Guess(ord(text[follows]), matched / (matched + 2))
            text += text[follows]
            matched, follows = min(matched + 1, _LONGEST_MATCH), follows + 1


class DraftModel:
    """Guesses a smaller model's likeliest tokens."""

    is_costly = True

    def __init__(self, decoder: Decoder, vocab_size: int) -> None:
        """Two heads may be padded differently, and ``vocab_size`` is that of the smaller."""
        self.cache, self._vocab_size = PrefixCache(decoder), vocab_size

    def guesses(self, ids: Sequence[int]) -> Iterator[Guess]:
        ids = np.minimum(ids, self._vocab_size - 1).tolist()
        while True:
            logits = self.cache.logits(ids)[0, : self._vocab_size]
            best = int(logits.argmax())
            if not np.isfinite(logits[best]):
                return
            sureness = 1 / np.exp(logits - logits[best]).sum()
            yield Guess(best, 0.3 + 0.065 * round(10 * float(sureness)))
            ids.append(best)
