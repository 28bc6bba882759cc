"""The values that a schema allows, as rules of a grammar, in any notation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from edgekit.llm.constraints import lark
from edgekit.llm.constraints.cases import ENDLESS, Case, cases_of, exactly
from edgekit.llm.constraints.checking import Checker, Unchecked
from edgekit.llm.constraints.grammars import Grammar, either, json_value
from edgekit.llm.constraints.members import Member, in_order, repeated
from edgekit.llm.constraints.notations import Notation
from edgekit.llm.constraints.numbers import numbers, tightest
from edgekit.llm.constraints.objects import Objects
from edgekit.llm.constraints.patterns import FORMATS, portable
from edgekit.llm.constraints.schemas import MAX_LEVELS, Kind, Node, refusal, too_deep
from edgekit.llm.constraints.strings import Strings, searching

#: Choices multiply, so a short schema can have endless cases.
_MOST_STEPS, _MOST_CHARACTERS = 200_000, 8 << 20
#: No grammar can follow these keywords. Each concerns values of one kind, or of any.
_UNFORCED: dict[str, Kind | None] = {
    **dict.fromkeys(("not", "if")),
    **dict.fromkeys(("uniqueItems", "contains", "unevaluatedItems"), "array"),
    **dict.fromkeys(("dependentRequired", "dependentSchemas"), "object"),
    **dict.fromkeys(("propertyNames", "unevaluatedProperties"), "object"),
}


@dataclass
class Choices:
    """What one value may be. Terminals' and rules' expressions come with their value's kind."""

    strings: list[Strings] = field(default_factory=list)
    terminals: list[tuple[Kind, str]] = field(default_factory=list)
    rules: list[tuple[Kind, str]] = field(default_factory=list)


class Values:
    """Adds the rules of one schema to a grammar. An empty expression stands for no value at all."""

    def __init__(
        self, grammar: Grammar, checker: Checker, notation: Notation, *, is_strict: bool
    ) -> None:
        """With ``is_strict``, what cannot be forced is refused, and not left to the last check."""
        self.grammar, self.checker, self.notation = grammar, checker, notation
        self._is_strict, self._objects = is_strict, Objects(self)
        self._rules: dict[frozenset[Node], str] = {}
        self._steps = self._depth = 0

    def whole(self, objects: Objects | None = None) -> str:
        """Matches a value of the whole schema. With ``objects``, it is an object of theirs."""
        root = self.checker.root
        try:
            found = self._only(objects) if objects else self.value([root])
        except Unchecked as error:
            raise refusal(self.checker.name, root.place, str(error)) from error
        except RecursionError as error:
            raise too_deep(self.checker.name, root.place) from error
        if not found:
            raise refusal(self.checker.name, self._emptiest(root), "no value fits it")
        return self.grammar.rule(found)

    def value(self, nodes: Sequence[Node]) -> str:
        """Matches a value that fits all of the nodes."""
        if (key := frozenset(filter(None, nodes))) in self._rules:
            return self._rules[key]
        name = self._rules[key] = self.grammar.new_name()
        choices = self.choices(nodes)
        scalars = either(terminal for _, terminal in choices.terminals)
        found = either(
            [
                *(self.notation.string(self.grammar, strings) for strings in choices.strings),
                scalars and self.grammar.terminal(scalars),
                *(rule for _, rule in choices.rules),
            ]
        )
        self.grammar.define(name, found or r"/[^\s\S]/")  # Inner rules may have the name by now.
        self._rules[key] = found and name
        return self._rules[key]

    def choices(self, nodes: Sequence[Node]) -> Choices:
        choices, listed = Choices(), list[str]()
        for case in self._cases(nodes):
            if self._depth > MAX_LEVELS:
                raise too_deep(self.checker.name, case.place)
            self._depth += 1
            if (values := self._listed(case)) is None:
                for kind in case.kinds():
                    self._add_kind(choices, kind, case)
            for value in values or ():
                if isinstance(value, str):
                    listed.append(value)
                else:
                    self._add_value(choices, value)
            self._depth -= 1
        choices.strings += [Strings(tuple(listed))] if listed else []
        choices.rules = [(kind, rule) for kind, rule in choices.rules if rule]
        return choices

    def _cases(self, nodes: Sequence[Node]) -> Iterator[Case]:
        for case in cases_of(nodes):
            self.spend(1 + len(case.nodes), case)
            yield case

    def spend(self, steps: int, case: Case) -> None:
        """Counts the work on a schema, and refuses one that takes too much."""
        self._steps += steps
        if self._steps > _MOST_STEPS or self.grammar.characters > _MOST_CHARACTERS:
            raise refusal(self.checker.name, case.place, "it has too many cases, so simplify it")

    def _listed(self, case: Case) -> list[Any] | None:
        """Returns the values of a case that has an ``enum``."""
        if (found := case.listed()) is None:
            return None
        values, rest = found
        self.spend(len(values), case)
        return [value for value in values if self.checker.fits(value, rest)]

    def _strings(self, case: Case) -> Strings | None:
        """Returns the strings that a case allows, or ``None`` if there is none."""
        patterns = [portable(pattern) for pattern in case.all("pattern")]
        for name in case.all("format"):
            if name in FORMATS:
                patterns.append(FORMATS[name])
            else:
                self.cannot_force(case, f"the format {name} is not known")
        if not all(map(searching, patterns)):
            self.cannot_force(
                case, "its pattern has look-around, a back-reference or a word's border"
            )
        least, most = case.counts("Length")
        strings = Strings((), tuple(filter(searching, patterns)), least, most)
        if least > (ENDLESS if most is None else most):
            return None
        if not strings.patterns:
            return strings
        self.spend(100, case)  # The library compiles each such string on trial.
        trial = Grammar({})
        if not (fault := lark.fault_of(trial.lark(strings.in_json(trial, with_escapes=False)))):
            return strings
        if "Unsatisfiable" in fault:
            return None
        self.cannot_force(case, fault)
        return Strings((), (), least, most)

    def cannot_force(self, case: Case, cause: str) -> None:
        """Leaves something that cannot be forced to the last check, or refuses it."""
        if self._is_strict:
            raise refusal(self.checker.name, case.place, cause)

    def _only(self, objects: Objects) -> str:
        found = []
        for case in self._cases([self.checker.root]):
            if (values := self._listed(case)) is not None:
                found += [objects.of(exactly(v)) for v in values if isinstance(v, dict)]
            elif "object" in case.kinds():
                self._note_unforced(case, "object")
                found.append(objects.of(case))
        return either(found)

    def _emptiest(self, node: Node) -> str:
        """Returns the place of the innermost required property that no value fits."""
        seen = {node}
        while True:
            required = (node.get("properties", {}).get(key) for key in node.get("required", ()))
            empty = (n for n in required if n not in seen and self._rules.get(frozenset([n])) == "")
            if (inner := next(empty, None)) is None:
                return node.place
            seen.add(node := inner)

    def _note_unforced(self, case: Case, kind: Kind) -> None:
        for node in case.nodes:
            for key in (key for key in node if _UNFORCED.get(key, "none") in (kind, None)):
                if node[key] or key in ("not", "if", "contains"):
                    self.cannot_force(Case([node]), f"no grammar can follow {key}")

    def _add_kind(self, choices: Choices, kind: Kind, case: Case) -> None:
        self._note_unforced(case, kind)
        if kind in ("null", "boolean"):
            for value in (None,) if kind == "null" else (True, False):
                self._add_value(choices, value)
        elif kind == "string":
            choices.strings += filter(None, [self._strings(case)])
        elif kind == "array":
            choices.rules.append((kind, self._array(case)))
        elif kind == "object":
            choices.rules.append((kind, self._objects.of(case)))
        else:
            self._add_numbers(choices, case, whole=kind == "integer")

    def _add_value(self, choices: Choices, value: Any) -> None:
        if isinstance(value, list):
            choices.rules.append(("array", self._array(exactly(value))))
        elif isinstance(value, dict):
            choices.rules.append(("object", self._objects.of(exactly(value))))
        else:
            kind: Kind = "boolean" if isinstance(value, bool) else "number"
            terminal = self.notation.scalar(value)
            choices.terminals.append(("null" if value is None else kind, terminal))

    def _add_numbers(self, choices: Choices, case: Case, *, whole: bool) -> None:
        least = tightest(case.all("minimum"), case.all("exclusiveMinimum"), whole)
        negated = ([-n for n in case.all(key)] for key in ("maximum", "exclusiveMaximum"))
        most = -tightest(next(negated), next(negated), whole)
        if not (terminal := numbers(least, most, whole=whole)):
            return
        if steps := case.all("multipleOf"):
            multiples = _multiples(steps, least, most, whole)
            if not lark.fault_of(f"start: {multiples}"):
                choices.rules.append(("number", self.grammar.rule(multiples)))
                return
            self.cannot_force(
                case, "multipleOf needs a short step, with a multiple in bounds below 10^15"
            )
        choices.terminals.append(("number", self.grammar.terminal(terminal)))

    def _array(self, case: Case) -> str:
        least, most = case.counts("Items")
        items, placed = list[Member](), max(map(len, case.all("prefixItems")), default=0)
        self.spend(placed * len(case.nodes), case)
        for index in range(placed + 1):
            inner_ones = (
                [*node.get("prefixItems", [])[index : index + 1], node.get("items", Node())][0]
                for node in case.nodes
            )
            if index == most or not (item := self.value(list(inner_ones))):
                most = index
                break
            items.append(Member(item, self.notation.separated(item), index < least))
        if least > (ENDLESS if most is None else most):
            return ""
        if len(items) > placed:
            items[-1] = repeated(items[-1], max(least - placed, 0), most and most - placed)
        # An item that may be left out takes all later ones with it.
        while len(items) > 1 and not items[-2].is_required:
            last, rest = items[-2], self.grammar.rule(items[-1].later)
            items[-2:] = [Member(f"{last.first} {rest}?", f"{last.later} {rest}?")]
        return self.notation.bracketed("[]", in_order(self.grammar, items))


def _multiples(steps: list[float], least: Fraction, most: Fraction, whole: bool) -> str:
    """Only the library can match multiples, so these stay among the numbers that it keeps exact."""
    largest = Fraction(10**15)
    step = min(Fraction(str(step)) for step in steps)
    low = math.ceil(max(least, -largest) / step) * step
    high = math.floor(min(most, largest) / step) * step
    bounds = {"minimum": float(min(low, 2 * largest)), "maximum": float(max(high, -2 * largest))}
    multiples = [{"multipleOf": step} for step in steps]
    return json_value({"type": "integer" if whole else "number", **bounds, "allOf": multiples})
