"""The objects that one case of a schema allows, as rules of a grammar."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from edgekit.llm.constraints import lark
from edgekit.llm.constraints.cases import Case
from edgekit.llm.constraints.grammars import ANY_TEXT, either
from edgekit.llm.constraints.members import (
    MOST_IN_ANY_ORDER,
    Member,
    in_any_order,
    in_order,
    repeated,
)
from edgekit.llm.constraints.patterns import portable
from edgekit.llm.constraints.schemas import Node
from edgekit.llm.constraints.strings import Strings, searching

if TYPE_CHECKING:
    from edgekit.llm.constraints.values import Values


class Objects:
    """Writes objects in a notation. A subclass may give members and braces another spelling."""

    def __init__(self, values: "Values") -> None:
        self._values, self._grammar, self._notation = values, values.grammar, values.notation

    def member(self, key: str, nodes: Sequence[Node]) -> Member | None:
        return self._member(self._notation.key(self._grammar, key), nodes)

    def other_member(
        self, names: str | None, taken: list[str], nodes: Sequence[Node]
    ) -> Member | None:
        """Matches a member whose key is not ``taken``, and fits the terminal ``names``."""
        return self._member(self._notation.other_key(self._grammar, names, taken), nodes)

    def enclosed(self, members: str) -> str:
        return self._notation.bracketed("{}", members)

    def of(self, case: Case) -> str:
        """Matches an object, or is empty if none fits."""
        required = dict.fromkeys(key for keys in case.all("required") for key in keys)
        named = self._listed_names(case)
        listed = [*(key for table in case.all("properties") for key in table), *(named or ())]
        keys = list(dict.fromkeys(listed) | required)
        self._values.spend(len(keys) * len(case.nodes), case)
        members, names = [], Node({"allOf": case.all("propertyNames")})
        for key in sorted(keys, key=str.lower) if self._notation.sorts_keys else keys:
            may_come = not names["allOf"] or self._values.checker.fits(key, names)
            if member := may_come and self.member(key, self._nodes_of(key, case)):
                members.append(replace(member, is_required=key in required))
            elif key in required:
                return ""
        # A schema allows other keys by default, and a small model then makes them up without end.
        is_open = named is None and (
            not case.all("properties")
            or case.all("additionalProperties")
            or case.all("patternProperties")
            or case.counts("Properties")[0] > len(members)
        )
        inside = self._counted(case, members, self._others(case, keys) if is_open else None)
        return inside and self.enclosed(inside)

    def _counted(self, case: Case, members: list[Member], other: Member | None) -> str:
        least, most = case.counts("Properties")
        if least > len(members):
            members = [replace(member, is_required=True) for member in members]
        required, missing = sum(m.is_required for m in members), max(least - len(members), 0)
        if (missing and not other) or (most is not None and max(least, required) > most):
            return ""
        counts_listed = required < len(members) and (least > required or most is not None)
        is_free = self._notation.is_free and not missing and not (other and most is not None)
        if 0 < len(members) <= MOST_IN_ANY_ORDER and (counts_listed or is_free):
            other = other if most is None else None
            return in_any_order(self._grammar, members, other, least, most)
        if counts_listed:
            cause = f"minProperties and maxProperties count up to {MOST_IN_ANY_ORDER} listed keys"
            self._values.cannot_force(case, cause)
        if other and most != required:
            members = [*members, repeated(other, missing, most and most - required)]
        return in_order(self._grammar, members)

    def _member(self, key: str, nodes: Sequence[Node]) -> Member | None:
        if not (value := self._values.value(nodes)):
            return None
        return Member(f"{key} {value}", self._notation.separated(f"{key} {value}"))

    def _nodes_of(self, key: str, case: Case) -> list[Node]:
        """Returns the nodes that a key's value must fit."""
        nodes = []
        for node in case.nodes:
            own = [node["properties"][key]] if key in node.get("properties", ()) else []
            table = node.get("patternProperties", {})
            own += [table[pattern] for pattern in table if self._values.checker.finds(pattern, key)]
            nodes += own or [node.get("additionalProperties", Node())]
        return nodes

    def _others(self, case: Case, taken: list[str]) -> Member | None:
        """Matches a member whose key is not listed, and fits at most one of the patterns."""
        found = {}
        for pattern in (pattern for table in case.all("patternProperties") for pattern in table):
            if terminal := searching(portable(pattern)):
                found[pattern] = terminal
            else:
                self._values.cannot_force(case, f"no grammar can follow the pattern {pattern}")
        self._values.spend(len(found) ** 2 * 20, case)
        members, allowed = [], self._names(case)
        for own in (*found, None):
            parts = [f"{'' if p == own else '~'}{found[p]}" for p in found]
            names = " & ".join(filter(None, [allowed and f"({allowed})", *parts])) or None
            if names and lark.matches_nothing(names):
                continue
            nodes = [
                node.get("patternProperties", {}).get(own, node.get("additionalProperties", Node()))
                for node in case.nodes
            ]
            members.append(self.other_member(names, taken, nodes))
        firsts, laters = [m.first for m in members if m], [m.later for m in members if m]
        return Member(either(firsts), either(laters)) if firsts else None

    def _names(self, case: Case) -> str | None:
        """Returns a terminal's expression for the keys that ``propertyNames`` allows."""
        if (names := self._allowed_names(case)) is None:
            return None
        return either(map(Strings.unescaped, names)) or f"~{ANY_TEXT}"

    def _listed_names(self, case: Case) -> list[str] | None:
        """Returns the keys that ``propertyNames`` allows, if it lists them all."""
        if (names := self._allowed_names(case)) is None or not all(n.listed for n in names):
            return None
        return [key for strings in names for key in strings.listed]

    def _allowed_names(self, case: Case) -> list[Strings] | None:
        if not (nodes := case.all("propertyNames")):
            return None
        return self._values.choices([*nodes, Node({"type": ["string"]})]).strings
