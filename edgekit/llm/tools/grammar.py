"""The grammar of a reply that may call tools. It holds each call to its tool's schema."""

from collections.abc import Sequence
from typing import Any

from edgekit.bundle.tool_calls import ArgumentPairs, ToolFormat
from edgekit.errors import InputError
from edgekit.llm.constraints.grammars import ANY_TEXT, Grammar, quoted
from edgekit.llm.constraints.schemas import narrowed, part_of
from edgekit.llm.tools.calls import heads_of, is_bare_string, opening_tag, string_end
from edgekit.llm.tools.definitions import Tool

MOST_CALLS = 16

#: All that a list of keys and values can be held to.
_OF_PAIRS = {"type", "properties", "required", "additionalProperties", "$defs", "definitions"}
_OF_PAIRS |= {"title", "description", "$schema"}


def plain_text(grammar: Grammar, format: ToolFormat, tools: Sequence[Tool]) -> str:
    """Matches an answer that calls nothing."""
    if tag := opening_tag(format):
        return grammar.text_without(tag)
    heads = " | ".join(map(quoted, heads_of(format, tools)))
    return grammar.terminal(f"{ANY_TEXT} & ~(({heads}) {ANY_TEXT})")


def calls(
    grammar: Grammar, format: ToolFormat, tools: Sequence[Tool], *, after_text: bool, only_one: bool
) -> str:
    """Matches calls. With ``after_text``, a format that has a tag lets any text come before it."""
    arguments = [grammar.rule(_arguments(grammar, format, tool)) for tool in tools]

    def call(before_name: str) -> str:
        # A head is one piece, so that it can be told from a text that only begins like it.
        heads = (grammar.literal(before_name + t.name + format.before_arguments) for t in tools)
        return grammar.rule(" | ".join(map(" ".join, zip(heads, arguments, strict=True))))

    if after_text and (tag := opening_tag(format)):
        first = f"{grammar.text_through(tag)} {call(format.before_name.removeprefix(tag))}"
    else:
        first = call(format.before_name)
    more = (
        ""
        if only_one or format.between is None
        else f"({call(format.between)}){{0,{MOST_CALLS - 1}}}"
    )
    return f"{first} {more} {grammar.literal(format.end)}"


def _arguments(grammar: Grammar, format: ToolFormat, tool: Tool) -> str:
    schema = narrowed({"type": "object", **tool.parameters})
    name = f"The schema of the tool {tool.name}"
    if (pairs := format.pairs) is None:
        return grammar.json(schema, name)
    grammar.check(schema, name)
    listed, required = schema.get("properties", {}), schema.get("required", [])
    if unlisted := (schema.keys() - _OF_PAIRS) | (set(required) - listed.keys()):
        raise InputError(
            f"{name} has {min(unlisted)[:80]} at its top. This model writes arguments one by one, "
            "so list them all as properties."
        )
    # Going backwards, these match the remaining keys: as the first ones, and after others.
    as_first = as_later = '""'
    for key in (sorted(listed) if pairs.sorts_keys else list(listed))[::-1]:
        value = _value(grammar, pairs, listed[key], schema, name)
        label = pairs.before_key + key + pairs.before_value
        first, later = (
            f"{grammar.literal(s + label)} {value} {as_later}" for s in ("", pairs.separator)
        )
        if key not in required:
            first, later = f"{first} | {as_first}", f"{later} | {as_later}"
        as_first, as_later = grammar.rule(first), grammar.rule(later)
    return as_first


def _value(
    grammar: Grammar, pairs: ArgumentPairs, schema: Any, root: dict[str, Any], name: str
) -> str:
    """Matches a value, and what the format puts after it."""
    after, quote = grammar.literal(pairs.after_value), grammar.literal(pairs.quote or "")
    if not is_bare_string(schema, pairs):
        value = grammar.json(part_of(root, schema), name)
        is_flag = (
            isinstance(schema, dict)
            and schema.get("type") == "boolean"
            and not schema.keys() & {"enum", "const"}
        )
        return grammar.rule(
            f'({value} | "True" | "False") {after}' if is_flag else f"{value} {after}"
        )
    if "enum" in schema:
        return grammar.rule(f"{quote} ({' | '.join(map(quoted, schema['enum']))}) {quote} {after}")
    return grammar.rule(
        f"{quote} {grammar.text_through(string_end(pairs))} {after if pairs.quote else ''}"
    )
