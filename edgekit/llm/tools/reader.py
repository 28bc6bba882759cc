"""Reading whole calls in a model's format, and checking each against its tool's schema."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from edgekit.bundle.tool_calls import CALL_LABEL, ArgumentPairs, ToolFormat
from edgekit.llm.constraints.checking import Checker, without_repeats
from edgekit.llm.constraints.notations import WORDS
from edgekit.llm.tools.calls import ANY_LABEL, after_strings, notation_of
from edgekit.llm.tools.definitions import ToolCall


def read_calls(text: str, format: ToolFormat, checkers: Mapping[str, Checker]) -> list[ToolCall]:
    """Raises ``ValueError`` unless the text is whole, valid calls of the tools with a checker."""
    try:
        return _Reader(text, format, checkers).calls()
    except RecursionError as error:
        raise ValueError("a call is nested too deeply") from error


class _Reader:
    def __init__(self, text: str, format: ToolFormat, checkers: Mapping[str, Checker]) -> None:
        self._text, self._format, self._checkers = text, format, checkers
        self._place, self._notation = 0, notation_of(format)

    def calls(self) -> list[ToolCall]:
        self._expect(self._format.before_name)
        calls = [self._call()]
        while not self._is_at_end():
            self._expect(self._format.between or self._format.end)
            calls.append(self._call())
        return calls

    def _call(self) -> ToolCall:
        format, longest_first = self._format, sorted(self._checkers, key=len, reverse=True)
        name = next((n for n in longest_first if self._takes(n + format.before_arguments)), None)
        if name is None:
            raise ValueError("a call names no tool")
        checker = self._checkers[name]
        arguments = self._pairs(format.pairs, checker) if format.pairs else self._value()
        if fault := checker.fault_of(arguments) if isinstance(arguments, dict) else "no object":
            raise ValueError(f"the call of {name} does not fit its schema: {fault}")
        return ToolCall(name, arguments)

    def _pairs(self, pairs: ArgumentPairs, checker: Checker) -> dict[str, Any]:
        markups = sorted({pairs.before_value, *pairs.before_kinds.values()}, key=len, reverse=True)
        label = re.compile(f"(.*?)({'|'.join(map(re.escape, markups))})", re.DOTALL)
        members: list[tuple[str, list[Any]]] = []
        while not (self._is_at_end() or self._comes(self._format.between or self._format.end)):
            self._expect((pairs.separator if members else "") + pairs.before_key)
            if not (found := label.match(self._text, self._place)):
                raise ValueError("a key has no value")
            self._place = found.end()
            members.append((found[1], self._readings(pairs, found[2])))
            self._expect(pairs.after_value)
        readings = without_repeats(members)
        values = {key: each[0] for key, each in readings.items()}
        if any(len(each) > 1 for each in readings.values()):
            values |= {key: readings[key][-1] for key in checker.faulty_keys(values)}
        return values

    def _readings(self, pairs: ArgumentPairs, markup: str) -> list[Any]:
        """Returns what a value may mean, the likelier first. Only a bare one can mean two."""
        if pairs.quote in ("'", '"') and self._takes(pairs.quote):
            following = "|".join(map(re.escape, after_strings(self._format, pairs)))
            return [self._through(f"{pairs.quote}(?={following})")]
        if pairs.quote and self._takes(pairs.quote):
            return [self._through(re.escape(pairs.quote))]
        before_strings = pairs.before_kinds.get("string", pairs.before_value)
        if pairs.quote != "" or markup != before_strings:
            return [self._value()]
        if pairs.wrapping and self._takes(pairs.wrapping[0]):
            return [self._through(re.escape(pairs.wrapping[1]))]
        start, text = self._place, self._through(f"(?={re.escape(pairs.after_value)})")
        with suppress(ValueError, RecursionError):
            value, end = self._notation.read(self._text, start)
            is_whole = self._text.startswith(pairs.after_value, end) and not isinstance(value, str)
            if is_whole and before_strings == pairs.before_value:
                if end > self._place:  # A string inside it spells the end of a value.
                    self._place = end
                    return [value]
                is_foreign = text in WORDS and text not in (pairs.words or WORDS)
                return [text, value] if is_foreign else [value, text]
        return [text]

    def _value(self) -> Any:
        value, self._place = self._notation.read(self._text, self._place)
        return value

    def _through(self, pattern: str) -> str:
        """Returns the text before the next match of a pattern, and goes on after the match."""
        if not (found := re.compile(pattern).search(self._text, start := self._place)):
            raise ValueError("a string has no end")
        self._place = found.end()
        return self._text[start : found.start()]

    def _is_at_end(self) -> bool:
        return self._end_of(self._format.end) == len(self._text)

    def _comes(self, markup: str) -> bool:
        return self._end_of(markup) is not None

    def _takes(self, markup: str) -> bool:
        if (end := self._end_of(markup)) is not None:
            self._place = end
        return end is not None

    def _expect(self, markup: str) -> None:
        if not self._takes(markup):
            raise ValueError(f"{markup!r} is missing")

    def _end_of(self, markup: str) -> int | None:
        """Returns where a piece of the format's own text ends, if it comes next."""
        pattern = ANY_LABEL.join(map(re.escape, markup.split(CALL_LABEL)))
        found = re.compile(pattern).match(self._text, self._place)
        return found.end() if found else None
