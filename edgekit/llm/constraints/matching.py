"""Which tokens a grammar allows next, and whether it matches a whole text."""

from collections.abc import Collection
from importlib import import_module
from itertools import chain
from typing import Any

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.llm.constraints import lark
from edgekit.llm.constraints.grammars import Grammar
from edgekit.llm.constraints.keys import UniqueKeys
from edgekit.llm.prompts.tokenizer import Tokenizer

#: The library puts this byte, which no text has, before a special token's spelling.
_MARK = b"\xff"


class _PlainTokens:
    """A vocabulary for llguidance's ``TokenizerWrapper``, in which text is only ever text."""

    def __init__(self, tokens: list[bytes], stock: Any, stop_id: int) -> None:
        self.tokens, self._stock = tokens, stock
        self.eos_token_id, self.bos_token_id = stop_id, None
        self._ids = {spelling: token for token, spelling in enumerate(tokens)}
        self._longest = max(map(len, tokens))

    def __call__(self, text: bytes) -> list[int]:
        """Returns the tokenizer's own tokens, if they are plain and spell exactly this text.

        They may not: a tokenizer finds control tokens in a text, normalises it, or adds a space.
        """
        usual: list[int] = self._stock.tokenize_bytes(text)
        if b"".join(self.tokens[token] for token in usual) == text:
            return usual
        tokens, start = [], 0
        while start < len(text):
            ends = range(min(start + self._longest, len(text)), start, -1)
            end = next((end for end in ends if text[start:end] in self._ids), start + 1)
            # The grammar stops at a byte that no token has.
            tokens += [self._ids[piece]] if (piece := text[start:end]) in self._ids else []
            start = end
        return tokens


class Vocabulary:
    """A model's tokens as llguidance needs them. Making it takes a second or two."""

    def __init__(
        self, tokenizer: Tokenizer, size: int, stop_ids: Collection[int], markup: str = ""
    ) -> None:
        """No text matches a special token, a stop id, or an added tag that ``markup`` spells."""
        if not stop_ids:
            raise InputError("This model has no token that ends a reply, which a grammar needs.")
        self._library, self.stop_ids = import_module("llguidance"), sorted(stop_ids)
        size = max([size, *(token.id + 1 for token in tokenizer.added_tokens)])
        try:
            stock = self._library.LLTokenizer(tokenizer.definition, size, self.stop_ids, slices=[])
        except ValueError as error:
            raise InputError(f"This model's tokenizer cannot follow a grammar: {error}.") from error
        self._special_ids = {
            t.spelling: t.id
            for t in tokenizer.added_tokens
            if t.special or (stock.is_special_token(t.id) and t.spelling in markup)
        }
        special = {*self._special_ids.values(), *stop_ids}
        self._bytes = [bytes(stock.decode_bytes([token])) or _MARK for token in range(size)]
        marked = [
            _MARK + spelling if token in special or spelling == b"<[%d]>" % token else spelling
            for token, spelling in enumerate(self._bytes)  # The last kind is an id with no token.
        ]
        self._plain = _PlainTokens(marked, stock, self.stop_ids[0])
        wrapped = self._library.TokenizerWrapper(self._plain)
        self._tokens = self._library.LLTokenizer(wrapped, eos_token=self.stop_ids)

    def bytes_of(self, token: int) -> bytes:
        return self._bytes[token]

    def grammar(self) -> Grammar:
        return Grammar(self._special_ids)

    def fault_of(self, grammar: str) -> str:
        return lark.fault_of(grammar, self._tokens)

    def matcher(self, definition: str) -> Any:
        return self._library.LLMatcher(self._tokens, definition, log_level=0, limits=lark.limits())

    def may_begin(self, grammar: str, text: str) -> bool:
        """Says whether a grammar in Lark matches some text that begins so."""
        matcher = self.matcher(lark.definition_of(grammar))
        return bool(matcher.consume_tokens(self._plain(text.encode())))

    def matches(self, grammar: str, text: str) -> bool:
        """Parses a text afresh. A special token's spelling is text, or else that token."""
        for pieces in ([text], self.grammar().pieces(text)):
            each = ([p] if isinstance(p, int) else self._plain(p.encode()) for p in pieces)
            tokens = list(chain.from_iterable(each))
            matcher = self.matcher(lark.definition_of(grammar))
            is_whole = b"".join(map(self.bytes_of, tokens)) == text.encode()
            if is_whole and matcher.consume_tokens(tokens) and self._may_end(matcher):
                return True
        return False

    def _may_end(self, matcher: Any) -> bool:
        """A grammar may name the token that ends the reply, which is not in the text."""
        return matcher.is_accepting() or any(
            (ended := matcher.deep_copy()).consume_token(token) and ended.is_accepting()
            for token in self.stop_ids
        )


class Constraint:
    """One reply's place in its grammar."""

    def __init__(self, vocabulary: Vocabulary, definition: str, keys: UniqueKeys | None) -> None:
        self._vocabulary, self._keys = vocabulary, keys
        self._matcher, self._stop_ids = vocabulary.matcher(definition), vocabulary.stop_ids
        self.has_ended = False
        self._forced = self._next_forced()

    def masked(self, logits: Array) -> Array:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        allowed = np.unpackbits(bits, count=len(logits), bitorder="little").view(bool)
        return np.where(allowed, logits, np.float32(-np.inf))

    def refuses(self, token: int) -> bool:
        """Says whether a token that the mask allows would still spoil the reply."""

        def forced_after() -> bytes:
            (trial := self._matcher.deep_copy()).consume_token(token)
            return bytes(trial.compute_ff_bytes())

        spelling = self._vocabulary.bytes_of(token)
        return self._keys is not None and self._keys.would_repeat(spelling, forced_after)

    def advance(self, token: int) -> None:
        if token in self._stop_ids:
            self.has_ended = True
            return
        self._matcher.consume_token(token)
        if self._keys:
            self._keys.advance(self._vocabulary.bytes_of(token))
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
            cause = lark.cause_in(self._matcher.get_error())
            raise InputError(f"The grammar cannot be followed: {cause}. Make it simpler.")
