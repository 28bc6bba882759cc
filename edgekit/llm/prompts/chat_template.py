"""Jinja chat templates, rendered in a sandbox and with the conventions of transformers."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

import jinja2
from jinja2.ext import Extension
from jinja2.nodes import Assign, Call, Compare, Const, Filter, Getattr, Name, Node, Test
from jinja2.parser import Parser

from edgekit.bundle.text import Text
from edgekit.errors import InputError
from edgekit.llm.prompts.sandbox import Meter, Sandbox, refuse
from edgekit.llm.tools.definitions import checked_calls

Message = Mapping[str, Any]

MAX_CHARACTERS = 16 << 20
#: Takes the place of a content in a probe. It is for private use, so no template contains it.
STAND_IN = "\ue000"

#: The variables that edgekit sets itself.
_OWN = frozenset(
    {"messages", "add_generation_prompt", "tools", "documents", "raise_exception", "strftime_now"}
)
_ASKING = "defined", "undefined", "none", "default", "d"
#: The methods and filters that look for one text in another.
_SEEKING = "replace", "split", "rsplit", "partition", "find", "count", "startswith", "endswith"
_LONGEST_MARK = 40
#: The key of a reply's reasoning in edgekit's messages, and the names that templates have for it.
_REASONING = "reasoning_content"
_REASONING_KEYS = _REASONING, "thinking", "reasoning", "thought"


class _GenerationTag(Extension):
    """``{% generation %}`` marks spans for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)  # Jinja's own escapes HTML.


def format_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str], parts: bool = False) -> None:
        """With ``parts``, the template is given each content as a list of typed parts."""
        self._parts = parts
        self._sandbox = Sandbox(
            {"tojson": _to_json},
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, "jinja2.ext.loopcontrols"],
        )
        self._special_tokens = special_tokens
        self._given: Mapping[str, Any] = {}
        self.source = source
        try:
            self._template = self._sandbox.metered_template(source)
        except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
            raise InputError(f"The chat template is not valid Jinja: {error}.") from error

    @cached_property
    def variables(self) -> set[str]:
        """The names that it reads from outside, and that a caller may therefore give."""
        tree = self._sandbox.parse(self.source)
        read = {name.name for name in tree.find_all(Name) if name.ctx == "load"}
        stored = {name.name for name in tree.find_all(Name) if name.ctx != "load"}
        # A template sets its own default only after it has asked whether there is a value.
        asked = (t.node for t in tree.find_all((Test, Filter)) if t.name in _ASKING)
        outside = read - stored | {node.name for node in asked if isinstance(node, Name)}
        return outside - _OWN - {"loop", *self._special_tokens, *self._sandbox.globals}

    @cached_property
    def _reasoning_key(self) -> str:
        tree = self._sandbox.parse(self.source)
        read = {node.attr for node in tree.find_all(Getattr)}
        read |= {node.value for node in tree.find_all(Const)}
        return next((key for key in _REASONING_KEYS if key in read), _REASONING)

    @cached_property
    def marks(self) -> list[str]:
        """The texts that the template may look for in a content, in the order of its source."""
        sought: list[Node] = []
        for node in self._sandbox.parse(self.source).find_all((Compare, Call, Filter, Assign)):
            if isinstance(node, Compare) and node.ops[0].op in ("in", "notin"):
                sought.append(node.expr)
            elif isinstance(node, Call | Filter):
                name = node.name if isinstance(node, Filter) else getattr(node.node, "attr", None)
                sought += node.args[:1] if name in _SEEKING else []
            elif isinstance(node, Assign):
                sought.append(node.node)
        texts = (n.value for n in sought if isinstance(n, Const) and isinstance(n.value, str))
        return list(dict.fromkeys(text for text in texts if 0 < len(text) <= _LONGEST_MARK))

    def takes_system(self) -> bool:
        """Returns whether a system message appears in the prompt."""
        with suppress(InputError):
            turns = [{"role": "system", "content": STAND_IN}, {"role": "user", "content": "Hello"}]
            return STAND_IN in self.render(turns)
        return False

    def given(self, variables: Mapping[str, Any]) -> "ChatTemplate":
        """Returns a template that renders with these variables."""
        for name in (name for name in variables if name not in self.variables):
            raise InputError(
                f"The chat template has no variable {name[:80]!r}. "
                f"It has: {', '.join(sorted(self.variables)) or 'none'}."
            )
        bound = copy.copy(self)
        bound._given = variables
        return bound

    def render(
        self,
        messages: Sequence[Message],
        *,
        reply: bool = True,
        tools: Sequence[Any] | None = None,
        now: Callable[[str], str] = format_now,
    ) -> str:
        """Returns the conversation as text. With ``reply`` it ends where the assistant starts."""

        def strftime_now(pattern: str) -> str:  # The meter knows it by this name.
            return now(pattern)

        shown = list(map(self._shown, messages))
        variables = {
            **self._given,
            **self._special_tokens,
            "messages": shown,
            "add_generation_prompt": reply,
            "tools": list(tools) if tools else None,
            "documents": None,
            "raise_exception": refuse,
            "strftime_now": strftime_now,
        }
        self._sandbox.meter = Meter([*shown, *(tools or ())])
        try:
            return self._template.render(variables)
        except Exception as error:  # A template can raise whatever Python's operators raise.
            raise InputError(f"The chat template refused the conversation: {error}") from error

    def _shown(self, message: Message) -> Message:
        shown = dict(message)
        if self._parts:
            shown["content"] = as_parts(shown["content"])
        if _REASONING in shown:
            shown.setdefault(self._reasoning_key, shown[_REASONING])
        return shown

    def joints(self, roles: Sequence[str] = ("user", "assistant", "user")) -> list[str]:
        """Returns the template's text before, between and after messages with these roles.

        Empty if the template refuses such a conversation, or drops a turn of it.
        """
        turns = [{"role": role, "content": STAND_IN} for role in roles]
        with suppress(InputError):
            if len(joints := self.render(turns).split(STAND_IN)) == len(turns) + 1:
                return joints
        return []


def as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def template_of(text: Text) -> ChatTemplate | None:
    if not text.chat_template:
        return None
    return ChatTemplate(text.chat_template, text.special_tokens, parts=text.tiling is not None)


def _is_part(part: Any) -> bool:
    if not isinstance(part, Mapping):
        return False
    if part.get("type") == "video":
        return part.keys() == {"type", "video"}
    if part.get("type") == "image":
        return part.keys() <= {"type", "image"}
    return part.get("type") == "text" and isinstance(part.get("text"), str)


def checked_messages(messages: Sequence[Any], *, pictures: bool = False) -> list[Message]:
    """Templates drop or garble, without a word, content that they do not expect."""
    checked: list[Message] = []
    characters = 0
    for number, message in enumerate(messages, 1):
        if isinstance(message, Mapping) and "tool_calls" in message:
            message = _with_calls(message, f"message {number}")
        if isinstance(message, Mapping) and _REASONING in message:
            message = _with_reasoning(message, f"message {number}")
        content = message.get("content") if isinstance(message, Mapping) else None
        if pictures and isinstance(content, list):
            if not content or not all(map(_is_part, content)):
                raise InputError(
                    f"The parts of message {number} must look like "
                    '{"type": "text", "text": "…"}, '
                    '{"type": "image", "image": picture} or {"type": "video", "video": path}.'
                )
        elif not isinstance(content, str):
            raise InputError(f'Message {number} must look like {{"role": "user", "content": "…"}}.')
        if message.get("role") not in ("system", "user", "assistant", "tool"):
            raise InputError(
                f"Message {number} has the role {message.get('role')!r}. "
                "Use system, user, assistant or tool."
            )
        texts = [message.get(_REASONING, ""), *(part.get("text", "") for part in as_parts(content))]
        if (characters := characters + sum(map(len, texts))) > MAX_CHARACTERS:
            raise InputError(f"The messages are over the limit of {MAX_CHARACTERS:,} characters.")
        checked.append(_with_name(message, checked) if message["role"] == "tool" else message)
    return checked


def _with_calls(message: Message, place: str) -> Message:
    """Gives calls the form that templates read. A message with calls needs no content."""
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    if not (calls := checked_calls(message["tool_calls"] or [], place)):
        return rest
    if message.get("role") != "assistant":
        raise InputError(f"Only the assistant calls tools, and {place} has tool_calls.")
    return {
        **rest,
        "content": rest.get("content") or "",
        "tool_calls": [c.for_templates() for c in calls],
    }


def _with_reasoning(message: Message, place: str) -> Message:
    """A reply that ended while it reasoned needs no content."""
    if message[_REASONING] is None:
        return {key: value for key, value in message.items() if key != _REASONING}
    if not isinstance(message[_REASONING], str):
        raise InputError(f"The {_REASONING} of {place} must be a text.")
    if message[_REASONING] and message.get("role") != "assistant":
        raise InputError(f"Only the assistant reasons, and {place} has {_REASONING}.")
    return {**message, "content": message.get("content") or ""}


def _with_name(result: Message, earlier: Sequence[Message]) -> Message:
    """Some templates show the tool's name, which OpenAI's form leaves to the call's id."""
    asking = next((message for message in reversed(earlier) if message["role"] != "tool"), {})
    for call in asking.get("tool_calls", ()):
        if call["id"] == result.get("tool_call_id"):
            return {"name": call["function"]["name"], **result}
    return result
