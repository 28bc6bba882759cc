"""What a request asks of its reply's form, as one grammar."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.bundle.tool_calls import ToolFormat
from edgekit.errors import InputError
from edgekit.llm.constraints.grammars import Grammar
from edgekit.llm.constraints.matching import Constraint, Vocabulary
from edgekit.llm.constraints.schemas import narrowed, plain_schema
from edgekit.llm.reasoning import Tags
from edgekit.llm.replies import Request
from edgekit.llm.tools import grammar as of_tools
from edgekit.llm.tools.definitions import Tool

_FORMS = "json_schema", "regex", "grammar"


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


def constraint_of(
    request: Request,
    toolbox: Toolbox | None,
    vocabulary: Vocabulary,
    tags: Tags | None,
    prompt_end: str,
) -> Constraint:
    grammar = vocabulary.grammar()
    answer = _form(grammar, request)
    if toolbox:
        answer = _with_calls(grammar, answer, request, toolbox)
    assert answer is not None
    if tags and not prompt_end.rstrip().endswith(tags.close):
        answer = grammar.after_reasoning(
            answer, tags, is_open=prompt_end.rstrip().endswith(tags.open)
        )
    return vocabulary.constraint(grammar.definition(answer))


def _form(grammar: Grammar, request: Request) -> str | None:
    if request.json_schema is not None:
        return grammar.json(
            narrowed(plain_schema(request.json_schema, "The JSON schema")), "The JSON schema"
        )
    if request.regex is not None:
        return grammar.regex(request.regex)
    return None if request.grammar is None else grammar.given(request.grammar)


def _with_calls(grammar: Grammar, form: str | None, request: Request, toolbox: Toolbox) -> str:
    format, choice = toolbox.format, request.tool_choice
    answer = form or of_tools.plain_text(grammar, format, toolbox.tools)
    if choice == "none":
        return answer
    is_named = choice not in ("auto", "required")
    if not (allowed := [tool for tool in toolbox.tools if tool.name == choice or not is_named]):
        names = ", ".join(tool.name for tool in toolbox.tools)
        raise InputError(f"`tool_choice=` is auto, none, required or a tool's name: {names}.")
    only_one = is_named or not request.parallel_tool_calls
    calls = of_tools.calls(
        grammar, format, allowed, after_text=choice == "auto" and not form, only_one=only_one
    )
    return f"{calls} | {answer}" if choice == "auto" else calls
