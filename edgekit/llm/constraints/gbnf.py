"""A grammar in llama.cpp's GBNF as one in Lark that matches the same texts.

GBNF speaks of characters. llguidance first cuts text into terminals, each as long as it can be, and
never goes back. So terminals have more than one character only where that hides no text. They are
worth the trouble, as a mask then takes a fraction of the time.
"""

import re
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from edgekit.llm.constraints import lark
from edgekit.llm.constraints.gbnf_reading import Item, Rules, read_gbnf
from edgekit.llm.constraints.grammars import ANY_TEXT, either
from edgekit.llm.constraints.lark_limits import check_limits

#: Finding what may follow each terminal takes more than linear time, so larger grammars go without.
_MOST_ITEMS, _MOST_PASSES = 2000, 30

_RULE = re.compile(r"^[ \t]*[\w-]{1,200}[ \t]*::=", re.MULTILINE)


def is_gbnf(text: str) -> bool:
    return bool(_RULE.search(text))


def as_lark(text: str) -> str:
    rules = read_gbnf(text)
    regular = _regular(rules)
    terminals = "\n".join(_defined(rules, name, "R") for name in regular)
    if 0 in regular:
        return f"start: R0\n{terminals}"
    if sum(len(items) + 1 for choices in rules.values() for items in choices) <= _MOST_ITEMS:
        lexed = _Lexed(rules, regular, terminals)
        check_limits(whole := lexed.lark(), "`grammar=`")
        if lexed.hides_nothing():
            return whole
    return "\n".join(["start: r0", *(_defined(rules, name, "r") for name in rules)])


def _regular(rules: Rules) -> dict[int, None]:
    """Returns the rules that lead to no recursion, each after those that it uses."""
    uses = {
        name: {item.rule for items in choices for item in items if item.rule is not None}
        for name, choices in rules.items()
    }
    sorter, found = TopologicalSorter(uses), dict[int, None]()
    with suppress(CycleError):
        sorter.prepare()
    while ready := sorter.get_ready():
        found |= dict.fromkeys(ready)
        sorter.done(*ready)
    return found


def _spelled(items: list[Item], letter: str) -> str:
    each = ((item.characters or f"{letter}{item.rule}") + item.times for item in items)
    return " ".join(each) or '""'


def _defined(rules: Rules, name: int, letter: str) -> str:
    return f"{letter}{name}: {either(_spelled(items, letter) for items in rules[name])}"


class _Lexed:
    """The grammar with one terminal for each item that leads to no recursion."""

    def __init__(self, rules: Rules, regular: dict[int, None], terminals: str) -> None:
        self._rules, self._definitions = dict(rules), [terminals]
        self._own: list[int] = []
        self._recursive = [name for name in rules if name not in regular]
        for name in self._recursive:
            self._rules[name] = [[self._lexed(i, regular) for i in items] for items in rules[name]]

    def lark(self) -> str:
        own = (f"r{name}: R{name}" for name in self._own)
        rules = (_defined(self._rules, name, "r") for name in self._recursive)
        return "\n".join(["start: r0", *rules, *own, *self._definitions])

    def hides_nothing(self) -> bool:
        """Says that no terminal goes on like another one and what may follow that."""
        if (following := self._following()) is None:
            return False
        ends = (
            f"(R{name} & /(?s:.+)/) ({either(sorted(following[name]))}) {ANY_TEXT}"
            for name in self._own
            if following[name]
        )
        hidden, terminals = either(ends), either(f"R{name}" for name in self._own)
        return not hidden or lark.matches_nothing(
            f"({hidden}) & ({terminals})", "\n".join(self._definitions)
        )

    def _lexed(self, item: Item, regular: dict[int, None]) -> Item:
        if item.rule is not None and item.rule not in regular:
            return item
        self._own.append(name := len(self._rules))
        self._rules[name] = [[item]]
        self._definitions.append(_defined(self._rules, name, "R"))
        return Item(rule=name)

    def _following(self) -> dict[int, set[str]] | None:
        """Returns the classes of characters that may come after each rule, if they settle."""
        #: An empty string among the first characters of a rule says that it may match nothing.
        first = {name: set[str]() for name in self._rules}
        following = {name: set[str]() for name in self._rules}
        size = -1
        for _ in range(_MOST_PASSES):
            if size == (size := sum(map(len, [*first.values(), *following.values()]))):
                return following
            for name, choices in self._rules.items():
                for items in choices:
                    next_ones = {""}
                    for item in reversed(items):
                        own = {item.characters} if item.rule is None else first[item.rule]
                        if item.rule is not None:
                            following[item.rule] |= next_ones - {""}
                            following[item.rule] |= following[name] if "" in next_ones else set()
                            following[item.rule] |= own - {""} if item.most != 1 else set()
                        may_be_empty = "" in own or not item.least
                        next_ones = own - {""} | (next_ones if may_be_empty else set())
                    first[name] |= next_ones
        return None
