"""Refusing a grammar in Lark that would crash llguidance, hold it up, or be rounded by it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from edgekit.errors import InputError
from edgekit.llm.constraints import sizes
from edgekit.llm.constraints.lark_reading import Name, Outline, Regex, Rule
from edgekit.llm.constraints.patterns import fault_in_patterns
from edgekit.llm.constraints.schemas import Node, plain_schema, read_schema, refusal
from edgekit.llm.constraints.sizes import Measure, Piece, Size

#: llguidance recurses for each rule and bracket that it enters, and for each key of an object. Far
#: past this many, it overflows the stack and ends the process.
_MOST_LEVELS = 1000
#: llguidance reads a schema's numbers as floats, which hold no greater integer exactly.
_LARGEST_EXACT = 2**53
#: The sizes of recursive rules settle in a few passes. This bounds the work on any others.
_MOST_PASSES = 30


def check_limits(lark: str, name: str, *, has_users_schemas: bool = False) -> None:
    """``has_users_schemas`` says that what follows ``%json`` has not been checked yet."""
    outline = Outline(lark)
    rules = _innermost_first(outline, name)
    for schema in outline.schemas if has_users_schemas else ():
        _check_schema(schema, f"A schema in {name}")
    if fault := _Sizes(rules).fault():
        raise InputError(f"{name} cannot be enforced: {fault}.")


def _innermost_first(outline: Outline, name: str) -> dict[Name, Rule]:
    """Returns the rules that are used. Refuses those that lead too deep, in linear time."""
    heights: dict[Name, int] = {}
    finished: dict[Name, Rule] = {}

    def uses(rule: Name) -> Iterator[tuple[Name, int]]:
        return iter(outline.rules.get(rule, Rule()).uses)

    for root in outline.roots:  # This is the order in which the library enters rules.
        heights.setdefault(root, 0)
        path = [(root, 0, uses(root))]
        while path:
            rule, depth, rest = path[-1]
            for used, brackets in rest:
                if depth + brackets + heights.get(used, 0) >= _MOST_LEVELS:
                    raise InputError(
                        f"{name} is nested more than {_MOST_LEVELS:,} deep through its rules."
                    )
                if used not in heights:
                    heights[used] = 0
                    path.append((used, depth + brackets + 1, uses(used)))
                    break
            else:
                path.pop()
                heights[rule] = max((heights[used] + n + 1 for used, n in uses(rule)), default=0)
                finished[rule] = outline.rules.get(rule, Rule())
    return finished


class _Sizes:
    """The sizes of a grammar's rules. A rule is endless until a way to end it is found."""

    def __init__(self, rules: Mapping[Name, Rule]) -> None:
        self._rules, self._sizes = rules, dict.fromkeys(rules, Size(math.inf))
        self._faults: dict[Name, str] = {}

    def fault(self) -> str:
        #: The pieces with which each rule was last measured.
        measured: dict[Name, list[Piece]] = {}
        for _ in range(_MOST_PASSES):
            is_settled = True
            for name, rule in self._rules.items():
                if measured.get(name) != (pieces := list(map(self._piece, rule.body))):
                    measured[name], is_settled = pieces, False
                    self._measure(name, pieces)
            if is_settled:
                break
        regexes = (p for rule in self._rules.values() for p in rule.body if isinstance(p, Regex))
        faults = [*(sizes.of_regex(regex.pattern)[1] for regex in regexes), *self._faults.values()]
        return next(filter(None, faults), "")

    def _measure(self, name: Name, pieces: list[Piece]) -> None:
        size = (measure := Measure()).of(pieces)
        if not name[1].isupper():  # The parser takes optional pieces well, unlike the lexer.
            size, measure.most_optional = Size(size.characters), 0
        self._sizes[name], self._faults[name] = size, measure.fault()

    def _piece(self, part: Piece | Name | Regex | dict[str, Any]) -> Piece:
        if isinstance(part, tuple):
            return self._sizes[part]
        if isinstance(part, Regex):
            return sizes.of_regex(part.pattern)[0]
        return Size(_demanded(part)) if isinstance(part, dict) else part


def _demanded(schema: Any) -> float:
    """Returns about how many characters the counts and patterns of a schema demand."""
    if isinstance(schema, list):
        return max(map(_demanded, schema), default=1)
    if not isinstance(schema, dict):
        return 1
    length, items = (
        min(n, sizes.MOST_DEMANDED + 1) if isinstance(n := schema.get(key), int) else 1
        for key in ("minLength", "minItems")
    )
    pattern = schema.get("pattern")
    matched = sizes.of_regex(pattern)[0].characters if isinstance(pattern, str) else 1
    return max(length, matched, max(items, 1) * _demanded(list(schema.values())))


def _check_schema(schema: Any, name: str) -> None:
    if isinstance(schema, bool):
        return
    nodes = read_schema(plain_schema(schema, name), name)
    keys = sum(len({*node.get("properties", ()), *node.get("required", ())}) for node in nodes)
    if keys + len(nodes) > 2 * _MOST_LEVELS:
        raise InputError(f"{name} has more than {2 * _MOST_LEVELS:,} keys and schemas.")
    for node in nodes:
        if fault := fault_in_patterns(node):
            raise refusal(name, node.place, fault)
        constants = [inner.get("enum") for inner in node.get("allOf", ())]
        for number in (n for n in _numbers([*node.values(), constants]) if abs(n) > _LARGEST_EXACT):
            raise refusal(name, node.place, f"{number} is above 2^53, so use `json_schema=`")


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, int | float):
        yield value
    elif isinstance(value, list | dict) and not isinstance(value, Node):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _numbers(inner)
