"""Which tokens a grammar allows next."""

from collections.abc import Collection
from importlib import import_module
from typing import Any

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.llm.constraints.grammars import Grammar
from edgekit.llm.prompts.tokenizer import Tokenizer


class Vocabulary:
    """A model's tokens as llguidance needs them. Making it takes up to a second."""

    def __init__(
        self, tokenizer: Tokenizer, size: int, stop_ids: Collection[int], markup: str = ""
    ) -> None:
        if not stop_ids:
            raise InputError("This model has no token that ends a reply, which a grammar needs.")
        self._library, self._stop_ids = import_module("llguidance"), sorted(stop_ids)
        size = max([size, *(token.id + 1 for token in tokenizer.added_tokens)])
        try:
            self._tokens = self._library.LLTokenizer(tokenizer.definition, size, self._stop_ids)
        except ValueError as error:
            raise InputError(f"This model's tokenizer cannot follow a grammar: {error}.") from error
        special = (t for t in tokenizer.added_tokens if self._tokens.is_special_token(t.id))
        self._special_ids = {token.spelling: token.id for token in special}

    def bytes_of(self, token: int) -> bytes:
        return bytes(self._tokens.decode_bytes([token]))

    def grammar(self) -> Grammar:
        return Grammar(self._tokens, self._special_ids)

    def constraint(self, definition: str) -> "Constraint":
        limits = self._library.LLParserLimits(verbose_errors=False)
        matcher = self._library.LLMatcher(self._tokens, definition, log_level=0, limits=limits)
        return Constraint(matcher, self._stop_ids)


class Constraint:
    """One reply's place in its grammar."""

    def __init__(self, matcher: Any, stop_ids: list[int]) -> None:
        self._matcher, self._stop_ids = matcher, stop_ids
        self.has_ended = False
        self._forced = self._next_forced()

    def masked(self, logits: Array) -> Array:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        allowed = np.unpackbits(bits, count=len(logits), bitorder="little").view(bool)
        return np.where(allowed, logits, np.float32(-np.inf))

    def advance(self, token: int) -> None:
        if token in self._stop_ids:
            self.has_ended = True
            return
        self._matcher.consume_token(token)
        self._forced = self._forced or self._next_forced()

    def forced(self, most: int) -> list[int]:
        """Advances by up to ``most`` tokens that are the only way on, and returns them."""
        tokens: list[int] = []
        while self._forced and len(tokens) < most and not self.has_ended:
            tokens.append(self._forced.pop(0))
            self.advance(tokens[-1])
        return tokens

    def _next_forced(self) -> list[int]:
        tokens: list[int] = [] if self._matcher.is_stopped() else self._matcher.compute_ff_tokens()
        self._check()
        return self._stop_ids[:1] if self._matcher.is_stopped() else tokens

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = self._matcher.get_error().strip().split("\n")[0][:300]
            raise InputError(f"The grammar cannot be followed: {cause}. Make it simpler.")
