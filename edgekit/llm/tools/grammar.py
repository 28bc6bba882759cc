"""The grammar of a reply that may call tools. It holds each call to its tool's schema."""

from collections.abc import Callable, Mapping, Sequence

from edgekit.bundle.tool_calls import CALL_LABEL, ArgumentPairs, ToolFormat
from edgekit.llm.constraints import lark
from edgekit.llm.constraints.checking import Checker
from edgekit.llm.constraints.grammars import ANY_TEXT, Grammar, either, quoted, without
from edgekit.llm.constraints.members import Member
from edgekit.llm.constraints.notations import narrowed
from edgekit.llm.constraints.objects import Objects
from edgekit.llm.constraints.schemas import Node
from edgekit.llm.constraints.strings import Strings
from edgekit.llm.constraints.values import Values
from edgekit.llm.tools.calls import (
    ANY_LABEL,
    OTHER_KEY,
    after_strings,
    heads_of,
    notation_of,
    opening_tag,
)
from edgekit.llm.tools.definitions import Tool

MOST_CALLS = 16


def plain_text(grammar: Grammar, format: ToolFormat, tools: Sequence[Tool]) -> str:
    """Matches an answer that calls nothing."""
    if tag := opening_tag(format):
        return grammar.terminal(without(tag))
    heads = either(map(quoted, heads_of(format, [tool.name for tool in tools])))
    return grammar.terminal(f"{ANY_TEXT} & ~(({heads}) {ANY_TEXT})")


def calls(
    grammar: Grammar,
    format: ToolFormat,
    arguments: Mapping[str, str],
    *,
    after_text: bool,
    only_one: bool,
) -> str:
    """Matches calls of the tools whose ``arguments`` are given by name.

    With ``after_text``, a format that has a tag lets any text come before it.
    """

    def markup(text: str) -> str:
        return f" /{ANY_LABEL}/ ".join(map(grammar.literal, text.split(CALL_LABEL)))

    def call(before_name: str) -> str:
        # A head is one piece, so that it can be told from a text that only begins like it.
        heads = (markup(before_name + name + format.before_arguments) for name in arguments)
        return grammar.rule(either(map(" ".join, zip(heads, arguments.values(), strict=True))))

    if after_text and (tag := opening_tag(format)):
        first = f"{grammar.text_through(tag)} {call(format.before_name.removeprefix(tag))}"
    else:
        first = call(format.before_name)
    more = (
        ""
        if only_one or format.between is None
        else f"({call(format.between)}){{0,{MOST_CALLS - 1}}}"
    )
    return f"{first} {more} {markup(format.end)}"


def arguments(grammar: Grammar, format: ToolFormat, checker: Checker, is_strict: bool) -> str:
    values = Values(grammar, checker, notation_of(format), is_strict=is_strict)
    return values.whole(_Pairs(values, format, format.pairs) if format.pairs else Objects(values))


class _Pairs(Objects):
    """Arguments that are written one by one, between pieces of a format's own text."""

    def __init__(self, values: Values, format: ToolFormat, pairs: ArgumentPairs) -> None:
        super().__init__(values)
        self._pairs, self._after_strings = pairs, after_strings(format, pairs)

    def enclosed(self, members: str) -> str:
        return members

    def member(self, key: str, nodes: Sequence[Node]) -> Member | None:
        return self._pair(lambda before, after: self._grammar.literal(before + key + after), nodes)

    def other_member(
        self, names: str | None, taken: list[str], nodes: Sequence[Node]
    ) -> Member | None:
        keys = narrowed(lark.regex(OTHER_KEY), names, taken)
        return self._pair(lambda before, after: self._grammar.around(before, keys, after), nodes)

    def _pair(self, label: Callable[[str, str], str], nodes: Sequence[Node]) -> Member | None:
        """``label`` matches the key between two pieces of markup."""
        pairs, values = self._pairs, self._by_markup(nodes)
        first, later = (
            either(f"{label(lead + pairs.before_key, markup)} {v}" for markup, v in values.items())
            for lead in ("", pairs.separator)
        )
        return Member(first, later) if values else None

    def _by_markup(self, nodes: Sequence[Node]) -> dict[str, str]:
        """Matches a value and what follows it, for each markup that may come before one."""
        grammar, pairs, choices = self._grammar, self._pairs, self._values.choices(nodes)
        after, found = grammar.literal(pairs.after_value), dict[str, list[str]]()
        has_brackets = any(kind in ("array", "object") for kind, _ in choices.rules)
        for kind, expression in (
            *(("string", self._string(strings, has_brackets)) for strings in choices.strings),
            *((k, grammar.around("", each, pairs.after_value)) for k, each in choices.terminals),
            *((kind, f"{rule} {after}") for kind, rule in choices.rules),
        ):
            found.setdefault(pairs.before_kinds.get(kind, pairs.before_value), []).append(
                expression
            )
        return {markup: grammar.rule(either(each)) for markup, each in found.items()}

    def _string(self, strings: Strings, has_brackets: bool) -> str:
        grammar, pairs, content = self._grammar, self._pairs, strings.unescaped()
        quote, after = pairs.quote, grammar.literal(pairs.after_value)
        if quote is None:
            return f"({self._notation.string(grammar, strings)}) {after}"
        if quote in ("'", '"'):
            # The quote may be inside too, wherever the arguments could not go on after it.
            ends = without(*(quote + following for following in self._after_strings))
            own = grammar.around(quote, f"({content}) & {ends}", quote)
            other = self._notation.string(grammar, strings, "\"'".strip(quote))
            return f"({own} | {other}) {after}"
        if quote:
            return f"{grammar.delimited(quote, content, quote)} {after}"
        # A string that may stop fitting would hide a list or an object that begins like it.
        hidden = ["[", "{"] if has_brackets and strings != Strings() else []
        wrapped = None
        if pairs.wrapping:
            opening, closing = pairs.wrapping
            hidden.append(opening)
            wrapped = f"{grammar.delimited(opening, content, closing)} {after}"
        if hidden:
            content = f"({content}) & ~(({either(map(quoted, hidden))}) {ANY_TEXT})"
        return either([grammar.delimited("", content, pairs.after_value), wrapped])
