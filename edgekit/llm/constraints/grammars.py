"""A whole reply as one grammar in llguidance's dialect of Lark."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from edgekit.llm.reasoning import Tags

ANY_TEXT = "/(?s:.*)/"

#: The library would allow spaces around a value, in which a small model can loop.
_SPACING = {"whitespace_flexible": False}


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def either(expressions: Iterable[str | None]) -> str:
    """Returns a choice between the expressions that there are, or nothing if there is none."""
    return " | ".join(dict.fromkeys(filter(None, expressions)))


def times(least: int, most: int | None) -> str:
    """Returns a count as Lark and regular expressions write it."""
    return f"{{{least},{'' if most is None else most}}}"


def without(*spellings: str) -> str:
    """Returns a terminal's expression for any text that holds none of these."""
    return f"{ANY_TEXT} & ~({ANY_TEXT} ({either(map(quoted, spellings))}) {ANY_TEXT})"


def json_value(schema: Mapping[str, Any], **options: bool) -> str:
    """Matches a string or a number as llguidance's own compiler of schemas does."""
    return f"%json {json.dumps({**schema, 'x-guidance': _SPACING | options})}"


class Grammar:
    """A collection of rules. Each method returns an expression that stands for what it added."""

    def __init__(self, special_ids: Mapping[str, int]) -> None:
        """``special_ids`` has the tokens that no text matches, by their spelling."""
        self._special_ids = special_ids
        self._rules: list[str] = []
        self._names: dict[str, str] = {}
        self._inner: list[dict[str, Any]] = []
        self._count = 0
        #: The length of all rules so far.
        self.characters = 0

    def lark(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._rules])

    def definition(self, start: str) -> str:
        main = {"name": "reply", "lark_grammar": self.lark(start)}
        return json.dumps({"grammars": [main, *self._inner]})

    def new_name(self, stem: str = "rule") -> str:
        """Returns a name for ``define``. Rules may refer to it before that."""
        self._count += 1
        return f"{stem}_{self._count}"

    def define(self, head: str, expression: str) -> None:
        self._rules.append(f"{head}: {expression}")
        self.characters += len(self._rules[-1])

    def rule(self, expression: str, attributes: str = "") -> str:
        return self._named("rule", attributes, expression)

    def terminal(self, expression: str) -> str:
        return self._named("TEXT", "", expression)

    def nested(self, lark: str) -> str:
        """Matches a whole other grammar, whose names are its own."""
        self._inner.append({"name": (name := self.new_name("inner")), "lark_grammar": lark})
        return f"@{name}"

    def pieces(self, markup: str) -> list[str | int]:
        """Cuts markup into plain texts, and the ids of the special tokens that it spells."""
        return [self._special_ids.get(p, p) for p in self._special.split(markup) if p]

    def literal(self, markup: str) -> str:
        """Matches a format's own text, in which a special token's spelling is that token."""
        each = (f"<[{p}]>" if isinstance(p, int) else quoted(p) for p in self.pieces(markup))
        return " ".join(each) or '""'

    def around(self, before: str, terminal: str, after: str) -> str:
        """Matches a terminal's expression between two pieces of markup.

        The lexer takes the longest match and never goes back, so the markup's plain text becomes
        part of the terminal. Else a text that begins like the markup would hide it.
        """
        *earlier, head = self._special.split(before)
        tail, *later = self._special.split(after)
        joined = self.terminal(f"{quoted(head)} ({terminal}) {quoted(tail)}")
        return f"{self.literal(''.join(earlier))} {joined} {self.literal(''.join(later))}"

    def delimited(self, opening: str, terminal: str, closing: str) -> str:
        """Matches a text that has nothing escaped, and so ends where ``closing`` first comes."""
        # A text must also not end in a way that makes `closing` begin early.
        overlaps = [closing[:n] for n in range(1, len(closing)) if closing.startswith(closing[n:])]
        early = "".join(f" & ~({ANY_TEXT} {quoted(start)})" for start in overlaps)
        return self.around(opening, f"({terminal}) & {without(closing)}{early}", closing)

    def text_through(self, markup: str) -> str:
        """Matches any text, and then the first place where ``markup`` comes."""
        first, *rest = filter(None, self._special.split(markup))
        if first in self._special_ids:
            return f"{self.terminal(without(first))} {self.literal(markup)}"
        lazy = self.rule(f"{ANY_TEXT} {quoted(first)}", "[lazy]")
        return f"{lazy} {self.literal(''.join(rest))}"

    def after_reasoning(self, answer: str, tags: Tags, *, is_open: bool, has_gap: bool) -> str:
        """Lets the model reason first. ``is_open`` says that its prompt has begun to."""
        gap = r"/\n{0,2}/" if has_gap else ""
        rest = f"{self.text_through(tags.close)} {gap} ({answer})"
        return rest if is_open else f"{self.literal(tags.open)} {rest} | {answer}"

    def opening_token(self, markup: str) -> int | None:
        """Returns the special token that a piece of markup begins with."""
        return first if isinstance(first := self.pieces(markup)[0], int) else None

    @cached_property
    def _special(self) -> re.Pattern[str]:
        longest_first = sorted(self._special_ids, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def _named(self, stem: str, attributes: str, expression: str) -> str:
        if (key := f"{stem}{attributes}:{expression}") not in self._names:
            self._names[key] = self.new_name(stem)
            self.define(self._names[key] + attributes, expression)
        return self._names[key]
