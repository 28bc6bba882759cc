"""How values are written: as JSON, or in the way of a family of models inside its calls."""

import json
import re
from dataclasses import dataclass
from typing import Any

from edgekit.llm.constraints.checking import STRICT_JSON, without_repeats
from edgekit.llm.constraints.grammars import Grammar, either, quoted, without
from edgekit.llm.constraints.strings import Strings, as_json

WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}

_NEW_LINE = r"/\n[ \t]{0,64}/"
_STRING = re.compile(r"""(["'])((?:\\.|(?!\1)[^\\])*)\1""", re.DOTALL)
_ESCAPE = re.compile(r"(?:\\u[0-9A-Fa-f]{4})+|\\x[0-9a-f]{2}|\\U[0-9a-f]{8}|\\.")


@dataclass(frozen=True)
class Notation:
    """The default is JSON, with its keys in the order of their schema."""

    separator: str = ", "
    colon: str = ": "
    #: Keys may come in any order, and characters as their numbers, as templates may write them.
    is_free: bool = False
    #: Python's strings and words count too.
    has_python: bool = False
    #: What stands around a string with nothing escaped in it. Keys then have no quotes.
    quote: str | None = None
    sorts_keys: bool = False
    #: Each member and item may have a line of its own.
    indents: bool = False

    def separated(self, item: str) -> str:
        """Matches a member or an item that follows another."""
        return (
            f'"," (" " | {_NEW_LINE}) {item}'
            if self.indents
            else f"{quoted(self.separator)} {item}"
        )

    def bracketed(self, brackets: str, inside: str) -> str:
        """``brackets`` are the opening and the closing character."""
        opening, closing = map(quoted, brackets)
        gap = f"{_NEW_LINE}?" if self.indents else ""
        return f"{opening} {gap} {inside} {gap} {closing}"

    def scalar(self, value: bool | float | None) -> str:
        """Returns a terminal's expression."""
        spellings = [json.dumps(value), *([repr(value)] if self.has_python else [])]
        return either(map(quoted, spellings))

    def string(self, grammar: Grammar, strings: Strings, quotes: str = "\"'") -> str:
        """``quotes`` are those of JSON and Python that the string may have."""
        if self.quote:
            return grammar.delimited(self.quote, strings.unescaped(), self.quote)
        found = [strings.in_json(grammar, with_escapes=self.is_free)] if '"' in quotes else []
        found += [strings.in_python(grammar, quote) for quote in quotes if self.has_python]
        return either(found)

    def key(self, grammar: Grammar, name: str) -> str:
        if self.quote:
            return quoted(name + self.colon)
        return f"({self.string(grammar, Strings((name,)))}) {quoted(self.colon)}"

    def other_key(self, grammar: Grammar, names: str | None, taken: list[str]) -> str:
        """Matches a key that is not ``taken``. ``names`` is a terminal's expression for it."""
        if self.quote:
            content = f"/[^\\s{{}}][^{{}}]*/ & {without(self.colon, self.separator, self.quote)}"
            return grammar.around("", narrowed(content, names, taken), self.colon)
        keys = []
        for quote in "\"'" if self.has_python else '"':
            escapes = "" if names else rf"|\\[{quote}\\nrt]"  # A pattern cannot see through one.
            content = rf"/([^{quote}\\\x00-\x1f]{escapes})*/"
            spelled = [as_json(name)[1:-1] for name in taken]
            keys.append(grammar.around(quote, narrowed(content, names, spelled), quote))
        return f"({either(keys)}) {quoted(self.colon)}"

    def read(self, text: str, start: int) -> tuple[Any, int]:
        """Returns the value at a place in a text, and where it ends. Raises ``ValueError``."""
        if not self.has_python:
            return STRICT_JSON.raw_decode(text, start)
        if self.quote and text.startswith(self.quote, start):
            end = text.index(self.quote, start + len(self.quote))
            return text[start + len(self.quote) : end], end + len(self.quote)
        if string := _STRING.match(text, start):
            return _ESCAPE.sub(_unescaped, string[2]), string.end()
        if text.startswith(("[", "{"), start):
            return self._read_inner(text, start)
        for word in (word for word in WORDS if text.startswith(word, start)):
            return WORDS[word], start + len(word)
        return STRICT_JSON.raw_decode(text, start)

    def _read_inner(self, text: str, start: int) -> tuple[Any, int]:
        is_list, place, members = text[start] == "[", start + 1, list[tuple[Any, Any]]()
        while not text.startswith("]" if is_list else "}", place):
            place, key = _after(self.separator if members else "", text, place), None
            if not is_list:
                key, place = self._read_key(text, place)
            value, place = self.read(text, place)
            members.append((key, value))
        return [value for _, value in members] if is_list else without_repeats(members), place + 1

    def _read_key(self, text: str, start: int) -> tuple[str, int]:
        if self.quote:
            key = text[start : (end := text.index(self.colon, start))]
        else:
            key, end = self.read(text, start)
        if not isinstance(key, str):
            raise ValueError("a key is not a string")
        return key, _after(self.colon, text, end)


def _after(expected: str, text: str, start: int) -> int:
    """Returns where a piece of a text ends. Raises ``ValueError`` unless it comes at ``start``."""
    if not text.startswith(expected, start):
        raise ValueError(f"{expected!r} is missing")
    return start + len(expected)


def narrowed(content: str, names: str | None, taken: list[str]) -> str:
    """Returns a terminal's expression for the keys that also fit ``names``, and are not taken."""
    others = f"~({either(map(quoted, taken))})" if taken else None
    return " & ".join(filter(None, [content, names and f"({names})", others]))


def _unescaped(escape: re.Match[str]) -> str:
    if escape[0][1] in "xU":
        return chr(int(escape[0][2:], 16))
    return "'" if escape[0] == "\\'" else str(json.loads(f'"{escape[0]}"'))
