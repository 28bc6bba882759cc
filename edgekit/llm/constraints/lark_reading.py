"""Reading the outline of a grammar in Lark: its rules, what each uses, and its JSON schemas."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from edgekit.llm.constraints.sizes import COUNT, Piece, Size, count_of

_WORD = re.compile(
    rf"""(?:\#|//)[^\n]* | "(?P<text>(?:\\.|[^"\\])*) "?i? | <[^<>\s]+>
    | /(?P<regex>(?:\\.|[^/\\])*) /? [imslux]* | (?P<count>{COUNT}|~\s*(?P<times>[0-9]+))
    | (?P<json>%(?:json|regex|llguidance)\s*) | (?P<block>%lark\s*\{{) | (?P<ignore>%ignore)
    | (?P<name>_?[A-Z][A-Z0-9_-]*|_?[a-z][a-z0-9_-]*) | :: | -> | [][(){{}}:|&~\n]
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:u....|.)")
_BRACKETS: dict[str, list[Piece]] = {
    "(": ["("],
    ")": [")"],
    "[": ["("],
    "]": [")", count_of("?", None)],
}

#: A rule's name, after the number of the `%lark` block that has it.
Name = tuple[int, str]


@dataclass(frozen=True)
class Regex:
    pattern: str


@dataclass
class Rule:
    #: The rules that this one uses, in order, each with the number of brackets around it.
    uses: list[tuple[Name, int]] = field(default_factory=list)
    #: A dictionary is a JSON schema.
    body: list[Piece | Name | Regex | dict[str, Any]] = field(default_factory=list)


class Outline:
    """Any text has an outline, found in linear time. llguidance names the faults of syntax."""

    def __init__(self, lark: str) -> None:
        self.rules: dict[Name, Rule] = {}
        #: The rules that the library begins with.
        self.roots: list[Name] = [(0, "%ignore"), (0, "start")]
        self.schemas: list[Any] = []
        #: For each open bracket, the block and the rule that go on after it.
        self._outer: list[tuple[int, Rule]] = []
        self._block, self._rule, self._first_name, self._is_head = 0, Rule(), "", True
        place = 0
        while word := _WORD.search(lark, place):
            place = word.end()
            if not word["json"]:
                self._follow(word)
                continue
            try:
                value, place = json.JSONDecoder().raw_decode(lark, place)
            except (ValueError, RecursionError):
                break  # The library stops here too, and names the place.
            if word[0].startswith("%json"):
                self.schemas.append(value)
                self._rule.body.append(value if isinstance(value, dict) else Size(1))

    def _follow(self, word: re.Match[str]) -> None:
        text, outer = word[0], self._outer
        self._is_head &= text not in ("|", "&")  # Such a line goes on with the rule before it.
        if not self._is_head:
            self._add_to_body(word)
        if word["block"]:
            outer.append((self._block, self._rule))
            self._block, self._first_name, self._is_head = len(self.roots), "", True
            self.roots += [(self._block, "%ignore"), (self._block, "start")]
            self._rule.body.append(self.roots[-1])
        elif word["ignore"] or (text == ":" and self._is_head):
            name = self._block, word["ignore"] or self._first_name
            self._rule, self._is_head = self.rules.setdefault(name, Rule()), False
        elif word["name"] and self._is_head:
            self._first_name = self._first_name or text
        elif text == "\n" and (not outer or outer[-1][0] != self._block):
            self._first_name, self._is_head = "", True
        elif text in ("(", "[", "{"):
            outer.append((self._block, self._rule))
        elif text in (")", "]", "}") and outer:
            self._is_head &= outer[-1][0] == self._block
            self._block, self._rule = outer.pop()

    def _add_to_body(self, word: re.Match[str]) -> None:
        text, body = word[0], self._rule.body
        if word["name"]:
            self._rule.uses.append(((self._block, text), len(self._outer)))
            body.append((self._block, text))
        elif word["text"] is not None:
            body.append(Size(len(_ESCAPE.sub("x", word["text"]))))
        elif word["regex"] is not None:
            body.append(Regex(word["regex"]))
        elif word["count"]:
            body.append(count_of(text, word["least"] or word["times"]))
        elif text.startswith("<"):
            body.append(Size(1))
        elif text in ("|", "&", "~"):
            body.append(text)
        else:
            body += _BRACKETS.get(text, ())
