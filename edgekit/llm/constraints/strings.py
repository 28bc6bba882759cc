"""The strings that a schema allows, as JSON, as Python writes them, or with nothing escaped."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from edgekit.llm.constraints import lark
from edgekit.llm.constraints.grammars import ANY_TEXT, Grammar, either, json_value, quoted, times

_PYTHON_ESCAPE = (
    r"""\\(["'\\nrt]|x[0-9a-f]{2}|u([0-9a-ce-f][0-9a-f]|d[0-7])[0-9a-f]{2}"""
    r"|U00(0[1-9a-f]|10)[0-9a-f]{4})"
)


@lru_cache(maxsize=256)
def searching(pattern: str) -> str | None:
    """Matches the texts in which a pattern is found. ``None`` if llguidance cannot follow it."""
    # The library takes an anchor only at the very start or end.
    for before, after in (("(?s:.*)", "(?s:.*)"), ("", "(?s:.*)"), ("(?s:.*)", ""), ("", "")):
        if not lark.fault_of(f"start: {(found := lark.regex(f'{before}(?:{pattern}){after}'))}"):
            return found
    return None


def as_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


@dataclass(frozen=True)
class Strings:
    """A set of strings: those that are listed, or else those that fit patterns and lengths."""

    listed: tuple[str, ...] = ()
    #: In Rust's syntax. ``searching`` knows each.
    patterns: tuple[str, ...] = ()
    least: int = 0
    most: int | None = None

    def unescaped(self) -> str:
        """Returns a terminal's expression for the strings themselves."""
        if self.listed:
            return either(map(quoted, self.listed))
        lengths = f"/(?s:.{self._count})/" if self.least or self.most is not None else ANY_TEXT
        return " & ".join([lengths, *filter(None, map(searching, self.patterns))])

    def in_json(self, grammar: Grammar, *, with_escapes: bool) -> str:
        """With ``with_escapes``, a character may also be written as its number."""
        if self.listed:
            return self._spelled(grammar, as_json, *([json.dumps] if with_escapes else []))
        schema: dict[str, object] = {"type": "string", "minLength": self.least}
        schema |= {} if self.most is None else {"maxLength": self.most}
        schema |= {"allOf": [{"pattern": p} for p in self.patterns]} if self.patterns else {}
        return grammar.rule(json_value(schema, json_allow_general_unicode_escapes=with_escapes))

    def in_python(self, grammar: Grammar, quote: str) -> str:
        if self.listed:
            return self._spelled(grammar, lambda text: _in_python(text, quote))
        plain = rf"[^{quote}\\\x00-\x1f]"
        if self.patterns:  # A pattern cannot see through an escape.
            content = f"({self.unescaped()}) & /{plain}*/"
        else:
            content = f"/({plain}|{_PYTHON_ESCAPE}){self._count}/"
        return grammar.around(quote, content, quote)

    @property
    def _count(self) -> str:
        return times(self.least, self.most)

    def _spelled(self, grammar: Grammar, *spellers: Callable[[str], str]) -> str:
        return grammar.terminal(either(quoted(s(text)) for text in self.listed for s in spellers))


def _in_python(text: str, quote: str) -> str:
    return quote + "".join(f"\\{c}" if c == quote else repr(c)[1:-1] for c in text) + quote
