"""Reading llama.cpp's GBNF into rules. Each group and each text in quotes becomes a rule."""

import re
from dataclasses import dataclass, replace

from edgekit.errors import InputError
from edgekit.llm.constraints.grammars import quoted, times

#: llama.cpp's own limits on groups inside groups, and on the times that an item must come.
_MOST_NESTED, _MOST_TIMES = 256, 2000

_SPACE = re.compile(r"(?:\s+|#[^\r\n]*)*")
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_HEAD = re.compile(rf"({_NAME.pattern})[ \t]*::=")
_TIMES = re.compile(r"[*+?]|\{\s*([0-9]{1,9})\s*(?:(,)\s*([0-9]{1,9})?\s*)?\}")
_CHARACTER = re.compile(
    r"""\\(?:x([0-9A-Fa-f]{2})|u([0-9A-Fa-f]{4})|U([0-9A-Fa-f]{8})|([trn\\"\[\]-]))|([^\\])"""
)
_SIGNS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"}
_SURROGATES, _LAST_CHARACTER = range(0xD800, 0xE000), 0x10FFFF


@dataclass(frozen=True)
class Item:
    """One character or a rule, which comes a number of times."""

    #: Lark's expression for the characters that it may be.
    characters: str = ""
    rule: int | None = None
    least: int = 1
    most: int | None = 1

    @property
    def times(self) -> str:
        return "" if self.least == self.most == 1 else times(self.least, self.most)


#: The choices of each rule, by its number. The root is rule 0.
Rules = dict[int, list[list[Item]]]


def read_gbnf(text: str) -> Rules:
    return _Reader(text).rules()


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._place = text, 0
        self._numbers: dict[object, int] = {"root": 0}
        self._rules: Rules = {}

    def rules(self) -> Rules:
        while self._next():
            if not (head := self._takes(_HEAD)):
                raise self._fault("a rule must begin here, as `name ::=`")
            self._rules[self._number(head[1])] = self._choices(0)
        for name in (name for name, number in self._numbers.items() if number not in self._rules):
            raise InputError(f"`grammar=` is not valid GBNF: it has no rule {str(name)[:80]}.")
        return self._rules

    def _choices(self, depth: int) -> list[list[Item]]:
        choices: list[list[Item]] = [[]]
        while (sign := self._next()) not in ("", ")") and not _HEAD.match(self._text, self._place):
            if count := self._takes(_TIMES):
                choices[-1][-1:] = [self._repeated(choices[-1], count)]
            elif name := self._takes(_NAME):
                choices[-1].append(Item(rule=self._number(name[0])))
            elif self._skips("|"):
                choices.append([])
            elif self._skips("("):
                if depth == _MOST_NESTED:
                    raise self._fault(f"groups are nested more than {_MOST_NESTED} deep")
                choices[-1].append(self._group(self._choices(depth + 1)))
                if not self._skips(")"):
                    raise self._fault("a group has no end")
            else:
                choices[-1].append(self._terminal(sign))
        return choices

    def _terminal(self, sign: str) -> Item:
        if self._skips("."):
            return Item("/(?s:.)/")
        if self._skips("["):
            return Item(self._class())
        if sign in "<!":
            raise self._fault("tokens, such as <think> or <[7]>, are supported only in Lark")
        if not self._skips('"'):
            raise self._fault(f"{sign!r} has no meaning here")
        characters = []
        while not self._skips('"'):
            if (code := self._character()) in _SURROGATES or code > _LAST_CHARACTER:
                raise self._fault(f"U+{code:X} is not a character")
            characters.append(Item(quoted(chr(code))))
        return characters[0] if len(characters) == 1 else self._group([characters])

    def _class(self) -> str:
        is_negated, ranges = self._skips("^"), []
        while not self._skips("]"):
            low = high = self._character()
            if not self._text.startswith("-]", self._place) and self._skips("-"):
                high = self._character()
            low = _SURROGATES.stop if low in _SURROGATES else low
            high = _SURROGATES.start - 1 if high in _SURROGATES else min(high, _LAST_CHARACTER)
            ranges += [rf"\x{{{low:x}}}-\x{{{high:x}}}"] if low <= high else []
        if not ranges:
            raise self._fault("a class has no character")
        return f"/[{'^' * is_negated}{''.join(ranges)}]/"

    def _character(self) -> int:
        if not (found := self._takes(_CHARACTER)):
            escape = self._text[self._place : self._place + 2]
            raise self._fault(f"the escape {escape} is not valid" if escape else "it ends early")
        if digits := found[1] or found[2] or found[3]:
            return int(digits, 16)
        return ord(found[5] or _ESCAPES.get(found[4], found[4]))

    def _repeated(self, items: list[Item], count: re.Match[str]) -> Item:
        if not items:
            raise self._fault(f"nothing comes before {count[0]}")
        least, most = _SIGNS.get(count[0]) or (int(count[1]), int(count[3] or count[1]))
        most = None if count[2] and not count[3] else most
        if most is not None and least > most:
            raise self._fault(f"{count[0]} allows no number of times")
        if least > _MOST_TIMES:
            raise self._fault(f"{count[0]} asks for more than {_MOST_TIMES:,} times")
        if most == 0:
            return self._group([[]])
        item = self._group([items[-1:]]) if items[-1].times else items[-1]
        return replace(item, least=least, most=most)

    def _group(self, choices: list[list[Item]]) -> Item:
        self._rules[(number := self._number(object()))] = choices
        return Item(rule=number)

    def _number(self, name: object) -> int:
        return self._numbers.setdefault(name, len(self._numbers))

    def _next(self) -> str:
        """Skips spaces and comments, and returns the character after them."""
        self._takes(_SPACE)
        return self._text[self._place : self._place + 1]

    def _takes(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._place):
            self._place = found.end()
        return found

    def _skips(self, sign: str) -> bool:
        self._place += (is_next := self._text.startswith(sign, self._place))
        return is_next

    def _fault(self, cause: str) -> InputError:
        line = self._text.count("\n", 0, self._place) + 1
        return InputError(f"`grammar=` is not valid GBNF at line {line}: {cause}.")
