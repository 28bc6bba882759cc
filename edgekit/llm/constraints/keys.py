"""Keeping a reply in JSON from giving one object the same key twice, which no grammar can."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol


class JsonFinder(Protocol):
    """Picks the JSON out of a reply as it comes. ``copy.copy`` gives one that goes on alone."""

    def push(self, piece: str) -> str: ...


@dataclass(frozen=True)
class _Place:
    """Where a text of JSON has got to."""

    #: For each open bracket, the keys that its object has. A list has ``None``.
    open: tuple[frozenset[str] | None, ...] = ()
    #: The key so far. It is empty inside any other string, and ``None`` outside.
    string: str | None = None
    is_escaped: bool = False
    expects_key: bool = False
    has_repeat: bool = False

    def after(self, character: str) -> "_Place":
        if self.string is not None:
            if character != '"' or self.is_escaped:
                string = self.string + character if self.expects_key else ""
                return replace(
                    self, string=string, is_escaped=character == "\\" and not self.is_escaped
                )
            if not self.expects_key or (keys := self.open[-1]) is None:
                return _Place(self.open, has_repeat=self.has_repeat)
            has_repeat = self.has_repeat or self.string in keys
            return _Place((*self.open[:-1], keys | {self.string}), has_repeat=has_repeat)
        if character in "{[":
            keys = frozenset[str]() if character == "{" else None
            return replace(self, open=(*self.open, keys), expects_key=True)
        if character in "}]":
            return replace(self, open=self.open[:-1])
        if character == '"':
            return replace(self, string="")
        return replace(self, expects_key=bool(self.open)) if character == "," else self


class UniqueKeys:
    """Follows a reply's tokens, and knows the keys of each object that is open."""

    def __init__(self, finder: JsonFinder) -> None:
        self._finder, self._place = finder, _Place()

    def would_repeat(self, token: bytes, forced_after: Callable[[], bytes]) -> bool:
        """Says whether a token, or the text that it forces, would end a key that its object has."""
        place = self._after(token, copy.copy(self._finder))
        if place.string and any(key.startswith(place.string) for key in place.open[-1] or ()):
            place = self._after(token + forced_after(), copy.copy(self._finder))
        return place.has_repeat

    def advance(self, token: bytes) -> None:
        self._place = replace(self._after(token, self._finder), has_repeat=False)

    def _after(self, token: bytes, finder: JsonFinder) -> _Place:
        place = self._place
        for character in finder.push(token.decode("latin-1")):  # Only ASCII has a meaning.
            place = place.after(character)
        return place
