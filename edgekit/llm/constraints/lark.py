"""Questions about a grammar in llguidance's dialect of Lark, before any token follows it."""

import json
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

from edgekit.errors import InputError
from edgekit.llm.constraints.schemas import Node, plain_schema, read_schema, refusal

#: llguidance recurses for each rule and bracket that it enters, and for each key of an object. Far
#: past this many, it overflows the stack and ends the process.
MAX_LEVELS = 1000
#: llguidance reads a schema's numbers as floats, which hold no greater integer exactly.
LARGEST_EXACT = 2**53

_WORD = re.compile(
    r"""(?:\#|//)[^\n]* | "(?:\\.|[^"\\])* "?i? | /(?:\\.|[^/\\])* /? [imslux]* | <[^<>\s]+>
    | (?P<json>%(?:json|regex|llguidance)\s*) | (?P<scope>%lark\s*\{) | (?P<ignore>%ignore)
    | (?P<name>_?[A-Z][A-Z0-9_-]*|_?[a-z][a-z0-9_-]*) | (?P<mark>::|->|[][(){}:|&\n])
    """,
    re.VERBOSE | re.DOTALL,
)
#: A rule's name, after the number of the `%lark` block that has it.
_Rule = tuple[int, str]
#: The rules that a rule uses, in order, each with the number of brackets around it.
_Uses = dict[_Rule, list[tuple[_Rule, int]]]


def limits() -> Any:
    """Returns llguidance's limits on one step, with room for long lists and for GBNF."""
    return import_module("llguidance").LLParserLimits(
        max_items_in_row=50_000,
        step_max_items=5_000_000,
        initial_lexer_fuel=10_000_000,
        step_lexer_fuel=2_000_000,
        verbose_errors=False,
    )


def cause_in(message: str) -> str:
    """Returns the cause that one of the library's messages gives."""
    if "symbols.len()" in message:  # The library states this limit only as an assertion.
        return "it needs more than 65,000 rules"
    return message.strip().split("\n")[0][:300].rstrip(".")


def fault_of(lark: str, tokens: Any = None) -> str:
    """Says what is wrong with a grammar. A warning counts too, as something would be ignored."""
    validate = import_module("llguidance").LLMatcher.validate_grammar_with_warnings
    _, messages = validate(definition_of(lark), tokens, limits=limits())
    return cause_in(messages[0]) if messages else ""


def definition_of(lark: str) -> str:
    return json.dumps({"grammars": [{"lark_grammar": lark}]})


def regex(pattern: str) -> str:
    """Returns a pattern in Rust's syntax as a terminal's expression."""
    return f"/{import_module('llguidance').regex_to_lark(pattern or '(?:)', '')}/"


@cache
def _bytes() -> Any:
    return import_module("llguidance").LLTokenizer("byte")


def matches_nothing(terminal: str, definitions: str = "") -> bool:
    """Says whether a terminal's expression is known to match no text at all."""
    lark = f'start: EITHER\nEITHER: "a" | "b" ({terminal})\n{definitions}'
    matcher = import_module("llguidance").LLMatcher(_bytes(), lark, log_level=0, limits=limits())
    return not matcher.compute_logit_bias()[ord("b")] and not matcher.is_error()


def check_depth(lark: str, name: str) -> list[Any]:
    """Refuses rules that lead too deep, in linear time. Returns the grammar's JSON schemas."""
    uses, roots, schemas = _scanned(lark)
    heights: dict[_Rule, int] = {}
    for root in roots:  # This is the order in which the library enters rules.
        heights.setdefault(root, 0)
        path = [(root, 0, iter(uses.get(root, ())))]
        while path:
            rule, depth, rest = path[-1]
            for used, brackets in rest:
                if depth + brackets + heights.get(used, 0) >= MAX_LEVELS:
                    raise InputError(
                        f"{name} is nested more than {MAX_LEVELS:,} deep through its rules."
                    )
                if used not in heights:
                    heights[used] = 0
                    path.append((used, depth + brackets + 1, iter(uses.get(used, ()))))
                    break
            else:
                inner_ones = uses.get(path.pop()[0], ())
                heights[rule] = max((heights[used] + n + 1 for used, n in inner_ones), default=0)
    return schemas


def check_inner_schema(schema: Any, name: str) -> None:
    """Refuses a schema after ``%json`` that the library would round, or crash on."""
    if isinstance(schema, bool):
        return
    nodes = read_schema(plain_schema(schema, name), name)
    keys = sum(len({*node.get("properties", ()), *node.get("required", ())}) for node in nodes)
    if keys + len(nodes) > 2 * MAX_LEVELS:
        raise InputError(f"{name} has more than {2 * MAX_LEVELS:,} keys and schemas.")
    for node in nodes:
        constants = [inner.get("enum") for inner in node.get("allOf", ())]
        for number in (n for n in _numbers([*node.values(), constants]) if abs(n) > LARGEST_EXACT):
            raise refusal(name, node.place, f"{number} is above 2^53, so use `json_schema=`")


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, int | float):
        yield value
    elif isinstance(value, list | dict) and not isinstance(value, Node):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _numbers(inner)


def _scanned(lark: str) -> tuple[_Uses, list[_Rule], list[Any]]:
    """Returns what each rule uses, the rules that the library begins with, and the schemas."""
    uses: _Uses = {}
    roots, schemas = [(0, "%ignore"), (0, "start")], []
    #: For each open bracket, the block and the rule that go on after it.
    outer: list[tuple[int, _Rule]] = []
    block, rule, first_name, is_head, place = 0, roots[0], "", True, 0
    while word := _WORD.search(lark, place):
        place, text = word.end(), word[0]
        if word["json"]:
            try:
                value, place = json.JSONDecoder().raw_decode(lark, place)
            except (ValueError, RecursionError):
                break  # The library stops here too, and names the place.
            schemas += [value] if text.startswith("%json") else []
        elif word["scope"]:
            outer.append((block, rule))
            block, first_name, is_head = len(roots), "", True
            roots += [(block, "%ignore"), (block, "start")]
        elif word["ignore"]:
            rule, is_head = (block, text), False
        elif word["name"] and is_head:
            first_name = first_name or text
        elif word["name"]:
            uses.setdefault(rule, []).append(((block, text), len(outer)))
        elif text == ":" and is_head:
            rule, is_head = (block, first_name), False
        elif text == "\n" and (not outer or outer[-1][0] != block):
            first_name, is_head = "", True
        elif text in ("|", "&"):
            is_head = False
        elif text in ("(", "[", "{"):
            outer.append((block, rule))
        elif text in (")", "]", "}") and outer:
            is_head &= outer[-1][0] == block
            block, rule = outer.pop()
    return uses, roots, schemas
