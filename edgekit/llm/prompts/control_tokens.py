"""Keeping a user's text from spelling the tokens that open and close turns.

In such text, each character that could begin a control token is *escaped*: it is swapped for a lone
surrogate, which no valid text holds. ``encode`` makes plain tokens of those characters again.
"""

import re
import secrets
from collections.abc import Iterable
from functools import cached_property

from edgekit.llm.prompts.tokenizer import AddedToken, Tokenizer, check_unicode
from edgekit.llm.reasoning import KNOWN_TAGS

FIRST_SURROGATE, _SURROGATES = 0xD800, 2048
_NOTHING = "(?!)"
#: A model writes these into its replies, which come back as messages.
_REASONING_TAGS = KNOWN_TAGS[0]


class ControlTokens:
    """The special tokens, and any other added token that ``markup`` spells."""

    def __init__(self, tokenizer: Tokenizer, markup: Iterable[str] = ()) -> None:
        self._tokenizer, joined = tokenizer, "\n".join(markup)

        def is_control(token: AddedToken) -> bool:
            is_markup = token.spelling in joined and token.spelling not in _REASONING_TAGS
            return bool(token.spelling.strip()) and (token.special or is_markup)

        self._ids = {t.spelling: t.id for t in tokenizer.added_tokens if is_control(t)}
        self._spellings = {number: spelling for spelling, number in self._ids.items()}
        firsts = sorted({spelling[0] for spelling in self._ids})[:_SURROGATES]
        self._escapes = {ord(first): FIRST_SURROGATE + n for n, first in enumerate(firsts)}
        self._originals = {surrogate: first for first, surrogate in self._escapes.items()}

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self._ids, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)) or _NOTHING)

    def spelled_in(self, text: str) -> list[str]:
        return self._pattern.findall(text)

    def id_of(self, spelling: str) -> int:
        return self._ids[spelling]

    def escape(self, text: str, kept: Iterable[str] = ()) -> str:
        """Makes text unable to spell a control token.

        The tags in ``kept`` stay as they are, unless they are control tokens.
        """
        check_unicode(text)
        if text.isidentifier() and not self.spelled_in(text):  # Such as a role, or a key.
            return text
        escaped = text.translate(self._escapes)
        for tag in (tag for tag in kept if not self.spelled_in(tag)):
            escaped = escaped.replace(tag.translate(self._escapes), tag)
        return escaped

    def encode(self, text: str, context: int) -> list[int]:
        """Tokenizes a prompt. Control tokens come only from spellings that were not escaped.

        A text that is far longer than ``context`` is refused before it is tokenized.
        """
        plain = text.translate(self._originals)
        self._tokenizer.check_length(plain, context)
        ids = self._tokenizer.encode(plain)
        if list(filter(None, map(self._spellings.get, ids))) == self.spelled_in(text):
            return ids
        respelled, new_spellings, original_ids = self._respelled
        marked = self._pattern.sub(lambda found: new_spellings[found[0]], text)
        ids = []
        for token in respelled.encode(marked.translate(self._originals)):
            ids += [original_ids[token]] if token in original_ids else self._plain(token, plain)
        return ids

    @cached_property
    def _respelled(self) -> tuple[Tokenizer, dict[str, str], dict[int, int]]:
        """Returns a tokenizer that knows the control tokens only by spellings that nobody can
        guess.
        """
        secret = secrets.token_hex(8)
        spellings = {old: f"\ufdd0{secret}{number}\ufdd1" for old, number in self._ids.items()}
        respelled = self._tokenizer.respelled(spellings)
        original_ids = {
            respelled.id_of(spellings.get(token.spelling, token.spelling)) or 0: token.id
            for token in self._tokenizer.added_tokens
        }
        return respelled, spellings, original_ids

    def _plain(self, token: int, text: str) -> list[int]:
        """Merges can also arrive at a control token. Its characters then stand in for it."""
        spelling = self._spellings.get(token)
        if spelling is None or spelling not in text:  # Such as the token for unknown characters.
            return [token]
        characters = map(self._tokenizer.id_of, spelling)
        return [number for number in characters if number is not None and number != token]
