"""What a request asks of its reply's form, as one grammar and the checks that follow it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

from edgekit.bundle.tool_calls import ToolFormat
from edgekit.errors import InputError
from edgekit.llm.constraints import answers
from edgekit.llm.constraints.checking import Checker
from edgekit.llm.constraints.grammars import Grammar
from edgekit.llm.constraints.keys import UniqueKeys
from edgekit.llm.constraints.lark_limits import check_limits
from edgekit.llm.constraints.matching import Constraint, Vocabulary
from edgekit.llm.reasoning import ReasoningSplitter, Tags
from edgekit.llm.replies import Request
from edgekit.llm.tools import grammar as of_tools
from edgekit.llm.tools.calls import CallSplitter
from edgekit.llm.tools.definitions import Tool

_FORMS = {
    "json_schema": answers.of_schema,
    "regex": answers.of_regex,
    "grammar": answers.of_grammar,
}


@dataclass(frozen=True)
class Toolbox:
    format: ToolFormat
    tools: Sequence[Tool]


def has_form(request: Request) -> bool:
    """Says whether the answer is held to a schema, a regular expression or a grammar."""
    given = [name for name in _FORMS if getattr(request, name) is not None]
    if len(given) > 1:
        raise InputError(f"Give `{given[0]}=` or `{given[1]}=`, not both.")
    if (given or request.tools) and (request.ignore_eos or request.continue_final_message):
        raise InputError(
            "A reply that is held to a form or to tools has a start and an end, so it takes "
            "neither `ignore_eos=True` nor `continue_final_message=True`."
        )
    if not request.tools and request.tool_choice not in ("auto", "none"):
        raise InputError("`tool_choice=` needs `tools=`.")
    return bool(given)


@dataclass(frozen=True)
class _JsonParts:
    """Picks out the parts of a reply that are JSON: its answer, its calls, or both."""

    reasoning: ReasoningSplitter
    calls: CallSplitter | None
    in_answer: bool
    in_calls: bool

    def push(self, piece: str) -> str:
        _, answer = self.reasoning.push(piece)
        if calls := self.calls:
            known = len(calls.text_of_calls) if calls.has_calls else 0
            answer = calls.push(answer)
            if calls.has_calls:
                return calls.text_of_calls[known:] if self.in_calls else ""
        return answer if self.in_answer else ""

    def __copy__(self) -> "_JsonParts":
        return replace(self, reasoning=copy(self.reasoning), calls=copy(self.calls))


class Shape:
    """A reply's grammar, and what its reader must know to take the reply apart in the same way."""

    def __init__(
        self,
        request: Request,
        toolbox: Toolbox | None,
        vocabulary: Vocabulary,
        tags: Tags | None,
        prompt_end: str,
    ) -> None:
        grammar, self._vocabulary, self._prompt_end = vocabulary.grammar(), vocabulary, prompt_end
        given = ((make, getattr(request, name)) for name, make in _FORMS.items())
        self.answer = next((make(v, vocabulary) for make, v in given if v is not None), None)
        #: By name, the tools that may be called.
        self.checkers: dict[str, Checker] = {}
        self.needs_call = request.tool_choice not in ("auto", "none")
        start = grammar.nested(self.answer.lark) if self.answer else ""
        if toolbox:
            start = self._with_calls(grammar, start, request, toolbox)

        self._tags, self._toolbox = tags, toolbox
        #: If it is set, a reply that begins with another token has no reasoning.
        self.reasoning_token: int | None = None
        self._has_gap = not (tags and self._answer_may_begin("\n"))
        if tags and self._may_reason(grammar, tags):
            is_open = prompt_end.rstrip().endswith(tags.open)
            start = grammar.after_reasoning(start, tags, is_open=is_open, has_gap=self._has_gap)
            if self.answer and not is_open:
                self.reasoning_token = grammar.opening_token(tags.open)
        elif self.answer:
            self._tags = None

        if self.checkers:
            check_limits(grammar.lark(start), "A tool's schema")
        in_answer = request.json_schema is not None
        in_calls = bool(self.checkers and toolbox and toolbox.format.pairs is None)
        finder = _JsonParts(self.reasoning_splitter(), self.call_splitter(), in_answer, in_calls)
        keys = UniqueKeys(finder) if in_answer or in_calls else None
        self.constraint = Constraint(vocabulary, grammar.definition(start), keys)

    def reasoning_splitter(self) -> ReasoningSplitter:
        return ReasoningSplitter(self._tags, self._prompt_end, has_gap=self._has_gap)

    def call_splitter(self) -> CallSplitter | None:
        if not (self._toolbox and self.checkers):
            return None
        return CallSplitter(self._toolbox.format, self.checkers, after_text=not self.answer)

    def _may_reason(self, grammar: Grammar, tags: Tags) -> bool:
        """A tag that is only text cannot be told from an answer that begins with it."""
        if self._prompt_end.rstrip().endswith(tags):
            return self._prompt_end.rstrip().endswith(tags.open)
        return grammar.opening_token(tags.open) is not None or not self._answer_may_begin(tags.open)

    def _answer_may_begin(self, text: str) -> bool:
        return self.answer is not None and self._vocabulary.may_begin(self.answer.lark, text)

    def _with_calls(self, grammar: Grammar, form: str, request: Request, toolbox: Toolbox) -> str:
        format, choice = toolbox.format, request.tool_choice
        answer = form or of_tools.plain_text(grammar, format, toolbox.tools)
        if choice == "none":
            return answer
        is_named = choice not in ("auto", "required")
        if not (allowed := [tool for tool in toolbox.tools if tool.name == choice or not is_named]):
            names = ", ".join(tool.name for tool in toolbox.tools)
            raise InputError(f"`tool_choice=` is auto, none, required or a tool's name: {names}.")
        arguments = {}
        for tool in allowed:
            checker = Checker(tool.parameters, f"The schema of the tool {tool.name}")
            self.checkers[tool.name] = checker
            arguments[tool.name] = of_tools.arguments(grammar, format, checker, tool.is_strict)
        only_one = is_named or not request.parallel_tool_calls
        calls = of_tools.calls(
            grammar, format, arguments, after_text=choice == "auto" and not form, only_one=only_one
        )
        return f"{calls} | {answer}" if choice == "auto" else calls
