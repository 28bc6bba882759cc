"""Calls as text in a model's format: writing them, and finding them as a reply comes."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from edgekit.bundle.tool_calls import CALL_LABEL, ArgumentPairs, ToolFormat
from edgekit.llm.constraints.notations import Notation
from edgekit.llm.tools.definitions import ToolCall

_TAG = re.compile(r"<[^<>\s]+>|\[[A-Z_]+\]")
#: The keys that a call may have besides those that its schema lists, where keys have no quotes.
OTHER_KEY = r"[\w.$@-]+( [\w.$@-]+)*"
#: What a model may write in the place of ``CALL_LABEL``.
ANY_LABEL = "[A-Za-z0-9]{1,9}"


def opening_tag(format: ToolFormat) -> str | None:
    """Returns the tag after which a reply is calls. Without one, calls are a whole reply."""
    return tag[0] if (tag := _TAG.match(format.before_name)) else None


def notation_of(format: ToolFormat) -> Notation:
    """Returns how values are written, apart from a string that is itself an argument."""
    if (pairs := format.pairs) is None:
        return Notation(is_free=True, indents=format.indents)
    notation = Notation(is_free=True, has_python=True, sorts_keys=pairs.sorts_keys)
    if not pairs.nests:
        return notation
    return replace(notation, separator=pairs.separator, colon=pairs.before_value, quote=pairs.quote)


def after_strings(format: ToolFormat, pairs: ArgumentPairs) -> list[str]:
    """Returns the characters that may follow an argument's closing quote."""
    followers = pairs.separator, format.between or "", format.end
    return sorted({(pairs.after_value + text)[:1] for text in followers} - {""})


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


class CallSplitter:
    """Shows a reply's text up to its calls, and keeps those."""

    def __init__(self, format: ToolFormat, names: Iterable[str], *, after_text: bool) -> None:
        """With ``after_text``, calls may follow a text, if their format has a tag."""
        self._tag = opening_tag(format) if after_text else None
        self._heads = heads_of(format, names)
        self._held, self._has_shown = "", False
        self.has_calls = False

    @property
    def text_of_calls(self) -> str:
        return self._held.lstrip()

    def push(self, piece: str) -> str:
        """Returns the text that is now safe to show."""
        text, self._held = self._held + piece, ""
        cut = 0 if self.has_calls else self._start_of_calls(text)
        shown = text[:cut] if self._tag is None else text[:cut].rstrip()
        self._held, self._has_shown = text[len(shown) :], self._has_shown or bool(shown)
        return shown

    def flush(self) -> str:
        return "" if self.has_calls else self._held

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


def heads_of(format: ToolFormat, names: Iterable[str]) -> tuple[str, ...]:
    """Returns how a reply that calls each tool begins."""
    after_name = format.before_arguments.partition(CALL_LABEL)[0]
    return tuple(format.before_name + name + after_name for name in names)
