"""Calls as text in a model's format: writing them, and reading them as a reply comes."""

import json
import re
from collections.abc import Sequence
from typing import Any

from edgekit.bundle.tool_calls import ArgumentPairs, ToolFormat
from edgekit.llm.tools.definitions import Tool, ToolCall

_TAG = re.compile(r"<[^<>\s]+>|\[[A-Z_]+\]")
_PYTHONS = {"True": True, "False": False, "None": None}
_DESCRIBING = {"type", "description", "title", "default", "examples"}


def opening_tag(format: ToolFormat) -> str | None:
    """Returns the tag after which a reply is calls. Without one, calls are a whole reply."""
    return tag[0] if (tag := _TAG.match(format.before_name)) else None


def is_bare_string(schema: Any, pairs: ArgumentPairs) -> bool:
    """Says whether a value is written between the format's own quotes, and not as JSON."""
    if pairs.quote is None or not isinstance(schema, dict) or schema.get("type") != "string":
        return False
    choices = schema.get("enum", [""])
    are_texts = isinstance(choices, list) and choices and all(isinstance(c, str) for c in choices)
    return bool(are_texts) and schema.keys() <= {*_DESCRIBING, "enum"}


def string_end(pairs: ArgumentPairs) -> str:
    return pairs.quote or pairs.after_value


def written(calls: Sequence[ToolCall], format: ToolFormat) -> str:
    def arguments(values: dict[str, Any]) -> str:
        if (pairs := format.pairs) is None:
            return json.dumps(values, ensure_ascii=False)

        def value(given: Any) -> str:
            if isinstance(given, str) and pairs.quote is not None:
                return pairs.quote + given + pairs.quote
            return json.dumps(given, ensure_ascii=False)

        each = (
            f"{pairs.before_key}{k}{pairs.before_value}{value(v)}{pairs.after_value}"
            for k, v in values.items()
        )
        return pairs.separator.join(each)

    between = f"{format.end}\n{format.before_name}" if format.between is None else format.between
    texts = (call.name + format.before_arguments + arguments(call.arguments) for call in calls)
    return format.before_name + between.join(texts) + format.end


class _Reader:
    """It reads text that the grammar has held to the format, but that may end anywhere."""

    def __init__(self, text: str, format: ToolFormat, tools: Sequence[Tool]) -> None:
        self._rest, self._format, self._tools = text, format, tools

    def calls(self) -> list[ToolCall]:
        """Raises ``ValueError`` unless the text is whole calls."""
        format, calls = self._format, []
        self._expect(format.before_name)
        while True:
            tool = next(
                (t for t in self._tools if self._takes(t.name + format.before_arguments)), None
            )
            if tool is None:
                raise ValueError("no tool's name")
            calls.append(
                ToolCall(
                    tool.name, self._pairs(tool, format.pairs) if format.pairs else self._json()
                )
            )
            if self._rest == format.end:
                return calls
            self._expect(format.between or format.end)

    def _pairs(self, tool: Tool, pairs: ArgumentPairs) -> dict[str, Any]:
        schemas, values = tool.parameters.get("properties", {}), dict[str, Any]()
        while True:
            before = (pairs.separator if values else "") + pairs.before_key
            key = next((k for k in schemas if self._takes(before + k + pairs.before_value)), None)
            if key is None:
                return values
            if is_bare_string(schemas[key], pairs):
                self._expect(pairs.quote or "")
                end = self._rest.index(string_end(pairs))
                values[key], self._rest = (
                    self._rest[:end],
                    self._rest[end + len(pairs.quote or "") :],
                )
            else:
                values[key] = self._json()
            self._expect(pairs.after_value)

    def _json(self) -> Any:
        for word, value in _PYTHONS.items():
            if self._takes(word):
                return value
        value, end = json.JSONDecoder().raw_decode(self._rest)
        self._rest = self._rest[end:]
        return value

    def _takes(self, text: str) -> bool:
        found, self._rest = self._rest.startswith(text), self._rest.removeprefix(text)
        return found

    def _expect(self, text: str) -> None:
        if not self._takes(text):
            raise ValueError(f"no {text!r}")


class CallSplitter:
    """Shows a reply's text up to its calls, and keeps those."""

    def __init__(self, format: ToolFormat, tools: Sequence[Tool]) -> None:
        self._format, self._tools, self._tag = format, tools, opening_tag(format)
        self._heads = heads_of(format, tools)
        self._held, self._has_shown = "", False
        self.has_calls = False

    def push(self, piece: str) -> str:
        """Returns the text that is now safe to show."""
        text, self._held = self._held + piece, ""
        cut = 0 if self.has_calls else self._start_of_calls(text)
        shown = text[:cut] if self._tag is None else text[:cut].rstrip()
        self._held, self._has_shown = text[len(shown) :], self._has_shown or bool(shown)
        return shown

    def flush(self) -> str:
        return "" if self.has_calls else self._held

    def calls(self) -> list[ToolCall] | None:
        """Returns ``None`` if the reply ended inside a call."""
        try:
            return (
                _Reader(self._held.lstrip(), self._format, self._tools).calls()
                if self.has_calls
                else []
            )
        except (ValueError, RecursionError):
            return None

    def _start_of_calls(self, text: str) -> int:
        """Returns where calls begin in the text, or may yet."""
        if self._tag is None:
            self.has_calls = not self._has_shown and text.startswith(self._heads)
            may_be = self.has_calls or any(head.startswith(text) for head in self._heads)
            return 0 if may_be and not self._has_shown else len(text)
        if self._tag in text:
            self.has_calls = True
            return text.index(self._tag)
        return len(text) - max(n for n in range(len(self._tag)) if text.endswith(self._tag[:n]))


def heads_of(format: ToolFormat, tools: Sequence[Tool]) -> tuple[str, ...]:
    """Returns how a reply that calls each tool begins."""
    return tuple(format.before_name + tool.name + format.before_arguments for tool in tools)
