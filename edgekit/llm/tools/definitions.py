"""Tools and their calls, as callers give and get them."""

import re
import secrets
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from edgekit.errors import InputError
from edgekit.files.text import parse_json_object
from edgekit.llm.constraints.schemas import Schema, plain_schema

MAX_TOOLS = 128

_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)


def _new_id() -> str:
    """Mistral's templates take only nine letters or digits."""
    return "".join(secrets.choice(string.ascii_letters) for _ in range(9))


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    id: str = field(default_factory=_new_id, compare=False)

    def for_templates(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Schema
    #: What no grammar can force is refused, and not left to the check after the call.
    is_strict: bool = False

    def for_templates(self) -> dict[str, Any]:
        shown = {key: getattr(self, key) for key in ("name", "description", "parameters")}
        return {"type": "function", "function": shown}


def _function_of(given: Any, place: str) -> Mapping[str, Any]:
    """OpenAI's form has the function inside another object."""
    function = given.get("function", given) if isinstance(given, Mapping) else None
    if not isinstance(function, Mapping) or given.get("type", "function") != "function":
        raise InputError(f"{place} must be a function, as a dictionary with its name.")
    if not isinstance(name := function.get("name"), str) or not _NAME.fullmatch(name):
        raise InputError(f"{place} needs a name of up to 64 letters, digits, dots, - and _.")
    return function


def checked_tools(given: Sequence[Any]) -> list[Tool]:
    if len(given) > MAX_TOOLS:
        raise InputError(f"There may be {MAX_TOOLS} tools, not {len(given)}.")
    tools: dict[str, Tool] = {}
    for number, entry in enumerate(given, 1):
        function = _function_of(entry, f"Tool {number}")
        name, description = function["name"], function.get("description") or ""
        if unknown := function.keys() - {"type", "name", "description", "parameters", "strict"}:
            raise InputError(
                f"The tool {name} has the key {min(map(str, unknown))[:80]}. "
                "It may have name, description and parameters."
            )
        if name in tools or not isinstance(description, str):
            raise InputError(
                f"The tool {name} needs a name of its own, and a text as its description."
            )
        empty = {"type": "object", "properties": {}}
        schema = plain_schema(function.get("parameters") or empty, f"The schema of the tool {name}")
        if schema.get("type", "object") != "object":
            raise InputError(f"The schema of the tool {name} must describe an object.")
        tools[name] = Tool(name, description, schema, bool(function.get("strict")))
    return list(tools.values())


def checked_calls(given: Any, place: str) -> list[ToolCall]:
    """Reads the calls of an earlier reply. OpenAI's form has the arguments as text."""
    if not isinstance(given, list | tuple):
        raise InputError(f"The tool_calls of {place} must be a list.")
    calls = []
    for number, call in enumerate(given):
        entry = vars(call) if isinstance(call, ToolCall) else call
        function = _function_of(entry, f"A call of {place}")
        arguments, name = function.get("arguments") or {}, f"The arguments in {place}"
        if isinstance(arguments, str):
            arguments = parse_json_object(arguments, name)
        calls.append(
            ToolCall(
                function["name"],
                plain_schema(arguments, name),
                str(entry.get("id") or f"call{number:05}"),
            )
        )
    return calls
