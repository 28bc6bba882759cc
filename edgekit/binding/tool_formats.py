"""Learning how a model calls tools, from what its chat template makes of some calls.

Conversion records the result. The runtime learns it only for a bundle whose record is incomplete.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from edgekit.binding.chat import Chat, ChatTemplate
from edgekit.binding.libraries.tokenizer import Tokenizer
from edgekit.binding.model import Model
from edgekit.bundle.tool_calls import CALL_LABEL, ArgumentPairs, ToolFormat
from edgekit.errors import InputError
from edgekit.files.schema import changed

_TO_ARGUMENTS = '", "arguments": '
PLAIN = ToolFormat(before_name='{"name": "', before_arguments=_TO_ARGUMENTS, between=None, end="}")
#: For a template that lists tools and does not write calls, by a tag that it or the tokenizer has.
_BY_TAG = {
    "<|tool_call_start|>": ToolFormat(
        before_name="<|tool_call_start|>[",
        before_arguments="(",
        between="), ",
        end=")]<|tool_call_end|>",
        pairs=ArgumentPairs(
            before_key="",
            before_value="=",
            after_value="",
            separator=", ",
            quote=None,
            words=["True", "False", "None"],
        ),
    ),
    "<|tool_call|>": ToolFormat(
        before_name='<|tool_call|>[{"name": "',
        before_arguments=_TO_ARGUMENTS,
        between='}, {"name": "',
        end="}]",
    ),
    "<tool_call>": ToolFormat(
        before_name='<tool_call>\n{"name": "',
        before_arguments=_TO_ARGUMENTS,
        between='}\n</tool_call>\n<tool_call>\n{"name": "',
        end="}\n</tool_call>",
    ),
}

_QUESTION, _ANSWER, _RESULT = "\ue000", "\ue001", "\ue002"  # Private-use characters.
_NAME = "probed_tool"
_INDENTED = re.compile(r'\{\n\s*"key_a": 701(,\s*"key_b": 702)?\s*\}')
#: A template that escapes or wraps any string does so with this one.
_AWKWARD = "a<&\\\n'\"z"
_OF_EACH_KIND: list[tuple[str, Any]] = [
    ("boolean", True),
    ("boolean", False),
    ("null", None),
    ("array", []),
    ("object", {}),
]
_PROPERTIES = {key: {"type": "string", "description": "A text."} for key in ("key_a", "key_b")}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES}
_FUNCTION = {"name": _NAME, "description": "It does nothing.", "parameters": _PARAMETERS}
_TOOLS = [{"type": "function", "function": _FUNCTION}]


def learn_format(text: Mapping[str, Any], tokenizer: Tokenizer) -> ToolFormat:
    """``text`` is a manifest's record of that name, and has a chat template."""
    template = ChatTemplate(
        text["chat_template"], text.get("special_tokens", {}), parts=bool(text.get("tiling"))
    )
    question = {"role": "user", "content": _QUESTION}
    try:
        shows_tools = _NAME in template.render([question], tools=_TOOLS)
    except InputError:
        shows_tools = False
    if not shows_tools:
        return PLAIN
    added = {token.id: token.spelling for token in tokenizer.added_tokens}
    endings = [added[token] for token in Chat(text, tokenizer).stop_ids if token in added]
    with suppress(InputError, ValueError):
        learnt = _Prober(template, endings).format()
        return changed(
            learnt, shows_tools=True, shows_calls=True, shows_results=_shows_results(template)
        )
    tags = (tag for tag in _BY_TAG if tag in template.source or tag in added.values())
    known = _BY_TAG.get(next(tags, ""))
    if known is None or _writes_calls_unlike(known, template):
        return PLAIN
    return changed(known, shows_tools=True, shows_results=_shows_results(template))


def written(calls: Sequence[Mapping[str, Any]], format: ToolFormat) -> str:
    """Returns calls as the runtime writes them for a model."""
    request = {"format": format.model_dump(mode="json"), "calls": calls}
    return str(Model.of_text({}, None).run("write_calls", request)["text"])


def _call(arguments: dict[str, Any]) -> dict[str, Any]:
    function = {"name": _NAME, "arguments": arguments}
    return {"id": CALL_LABEL, "type": "function", "function": function}


def _turns(*arguments: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"role": "user", "content": _QUESTION},
        {"role": "assistant", "content": "", "tool_calls": list(map(_call, arguments))},
    ]


def _writes_calls_unlike(format: ToolFormat, template: ChatTemplate) -> bool:
    """Such a template would ask the model for one spelling, while the grammar forced another."""
    with suppress(InputError):
        text = template.render(_turns({}), reply=False, tools=_TOOLS).partition(_QUESTION)[2]
        head = r"\s*".join(map(re.escape, (format.before_name + _NAME).split()))
        return _NAME in text and not re.search(head, text)
    return False


def _shows_results(template: ChatTemplate) -> bool:
    result = {"role": "tool", "content": _RESULT, "name": _NAME, "tool_call_id": CALL_LABEL}
    with suppress(InputError):
        return _RESULT in template.render([*_turns({}), result], tools=_TOOLS)
    return False


def _on_one_line(text: str) -> str:
    """Respells the probes' arguments, where they are indented JSON."""
    return _INDENTED.sub(lambda found: json.dumps(json.loads(found[0])), text)


class _Prober:
    """Renders calls with known arguments. A text of no known shape raises ``ValueError``."""

    def __init__(self, template: ChatTemplate, endings: Collection[str]) -> None:
        self._template, self._endings = template, endings
        answered = [
            {"role": "user", "content": _QUESTION},
            {"role": "assistant", "content": _ANSWER},
        ]
        self._before, self._after = self._reply_part(answered).split(_ANSWER)
        if self._after.lstrip().startswith(tuple(endings)):
            self._after = self._after.lstrip()

    def format(self) -> ToolFormat:
        before_name, rest = self._calls({"key_a": 701, "key_b": 702}).split(_NAME)
        indents = bool(_INDENTED.search(rest))
        if (as_json := '{"key_a": 701, "key_b": 702}') in (rest := _on_one_line(rest)):
            (before_arguments, end), pairs = rest.split(as_json), None
        else:
            before_arguments, end, pairs = self._pairs(rest)
        format = ToolFormat(
            before_name=before_name,
            before_arguments=before_arguments,
            between=None,
            end=end,
            pairs=pairs,
            indents=indents,
        )
        one = {"key_a": 701}
        has_markup = before_name and (before_arguments or (pairs and pairs.before_key))
        if not has_markup or written([_call(one)], format) != _on_one_line(self._calls(one)):
            raise ValueError("the format does not give the template's text")
        with suppress(InputError, ValueError):
            _, first, second = _on_one_line(self._calls(one, one)).split(_NAME)
            body = written([_call(one)], changed(format, before_name="", end="")).removeprefix(
                _NAME
            )
            if not second.startswith(before_arguments):  # The template numbers its calls.
                before_arguments = re.sub(r"\b[01]\b", CALL_LABEL, before_arguments)
            between = first.removeprefix(body)
            return changed(format, before_arguments=before_arguments, between=between)
        return format

    def _pairs(self, text: str) -> tuple[str, str, ArgumentPairs]:
        """Splits what follows the name. The text of a call with no arguments marks the borders."""
        opening, before_value, middle, _, closing = re.split("key_a|701|key_b|702", text)
        _, empty = self._calls({}).split(_NAME)
        cuts = (
            n
            for n in range(len(empty), -1, -1)
            if opening.startswith(empty[:n]) and closing.endswith(empty[n:])
        )
        cut = next((n for n in cuts if not re.search("<[^<>]*$", empty[:n])), 0)  # Not in a tag.
        before_key, after_value = opening[cut:], closing[: len(closing) - len(empty[cut:])]
        reversed_keys = self._calls({"key_b": 1, "key_a": 1})
        pairs = ArgumentPairs(
            before_key=before_key,
            before_value=before_value,
            after_value=after_value,
            separator=middle.removeprefix(after_value).removesuffix(before_key),
            quote=None,
            sorts_keys=reversed_keys.index("key_a") < reversed_keys.index("key_b"),
        )
        return empty[:cut], empty[cut:], self._with_values(pairs, closing)

    def _with_values(self, pairs: ArgumentPairs, closing: str) -> ArgumentPairs:
        """Adds how values are spelled. ``closing`` is all that follows the last one."""

        def spelled(value: Any) -> str:
            """Returns what follows the key, which is markup and the value."""
            return self._calls({"key_a": value}).partition("key_a")[2].removesuffix(closing)

        before, _, quote = spelled("text_a").partition("text_a")
        markups = {"string": before.removesuffix(quote)}
        words = []
        for kind, value in _OF_EACH_KIND:
            text = spelled(value)
            found = re.search(r"(?i)(?:true|false|null|none|\[\]|\{\})$", text)
            markups[kind] = text[: found.start()] if found else pairs.before_value
            words += [found[0]] if found and kind in ("boolean", "null") else []
        opening, is_raw, end = spelled(_AWKWARD).removeprefix(before).partition(_AWKWARD)
        has_quote = bool(is_raw and (quote or pairs.after_value))
        inside = f"[{{key_b{pairs.before_value}{quote}text_a{quote}}}]"
        return changed(
            pairs,
            quote=quote if has_quote else None,
            words=words,
            nests=has_quote and spelled([{"key_b": "text_a"}]).endswith(inside),
            before_kinds={k: text for k, text in markups.items() if text != pairs.before_value},
            wrapping=(opening, end) if opening and end and not quote else None,
        )

    def _calls(self, *arguments: dict[str, Any]) -> str:
        """Returns the text that a model would write for calls with these arguments."""
        if not (text := self._reply_part(_turns(*arguments))).startswith(self._before):
            raise ValueError("calls open a turn differently than an answer does")
        # A template may not end the turn of calls, and yet go on.
        tails = self._after, *map(self._after.removeprefix, self._endings)
        text = text.removeprefix(self._before).removesuffix(next(filter(text.endswith, tails), ""))
        # Spaces at the end stay, or a model that writes them would have to begin another call.
        text = text.lstrip()
        for ending in self._endings:
            text = text.partition(ending)[0]
        return text

    def _reply_part(self, messages: Sequence[dict[str, Any]]) -> str:
        return self._template.render(messages, reply=False, tools=_TOOLS).partition(_QUESTION)[2]
