"""Jinja chat templates, rendered in a sandbox and with the conventions of transformers."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from edgekit._bundle.manifest import Text
from edgekit._errors import InputError

Message = Mapping[str, Any]

MAX_PROMPT_CHARACTERS = 16 << 20
MAX_CALLS = 1_000_000


class _GenerationTag(Extension):
    """``{% generation %}`` marks spans for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox keeps a template from Python. This also limits its simplest ways to hang."""

    intercepted_binops = frozenset({"*", "**"})
    calls_left = MAX_CALLS

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = super().call(context, function, *args, **kwargs)
        self.calls_left -= 1 + (len(result) if isinstance(result, range) else 0)
        if self.calls_left < 0:
            _refuse("it does too much work")
        return result

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(side) if isinstance(side, str | list) else abs(side) for side in (left, right)]
        if operator == "**" or sizes[0] * sizes[1] > MAX_PROMPT_CHARACTERS:
            _refuse("it builds too large a value")
        return super().call_binop(context, operator, left, right)


def _refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)  # Jinja's own escapes HTML.


def format_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str], parts: bool = False) -> None:
        """With ``parts``, the template is given each content as a list of typed parts."""
        self._parts = parts
        self._sandbox = _Sandbox(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, "jinja2.ext.loopcontrols"],
        )
        self._sandbox.filters["tojson"] = _to_json
        self._special_tokens = special_tokens
        try:
            self._template = self._sandbox.from_string(source)
        except (jinja2.TemplateError, RecursionError) as error:
            raise InputError(f"The chat template is not valid Jinja: {error}.") from error

    def render(
        self,
        messages: Sequence[Message],
        *,
        reply: bool = True,
        now: Callable[[str], str] = format_now,
    ) -> str:
        """The conversation as text. With ``reply`` it ends where the assistant starts."""
        variables = {
            **self._special_tokens,
            "messages": [{**m, "content": self._content(m["content"])} for m in messages],
            "add_generation_prompt": reply,
            "tools": None,
            "documents": None,
            "raise_exception": _refuse,
            "strftime_now": now,
        }
        self._sandbox.calls_left = MAX_CALLS
        pieces, size = [], 0
        try:
            for piece in self._template.generate(variables):
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_PROMPT_CHARACTERS:
                    _refuse(f"the prompt passes {MAX_PROMPT_CHARACTERS} characters")
        except Exception as error:  # A template can raise whatever Python's operators raise.
            raise InputError(f"The chat template refused the conversation: {error}") from error
        return "".join(pieces)

    def _content(self, content: Any) -> Any:
        is_text = isinstance(content, str)
        return [{"type": "text", "text": content}] if self._parts and is_text else content


def template_of(text: Text) -> ChatTemplate | None:
    if not text.chat_template:
        return None
    return ChatTemplate(text.chat_template, text.special_tokens, parts=text.tiling is not None)


def _is_part(part: Any) -> bool:
    if not isinstance(part, Mapping):
        return False
    if part.get("type") == "image":
        return part.keys() <= {"type", "image"}
    return part.get("type") == "text" and isinstance(part.get("text"), str)


def checked_messages(messages: Sequence[Any], *, pictures: bool = False) -> list[Message]:
    """Templates drop or garble, without a word, content that they do not expect."""
    checked: list[Message] = []
    for number, message in enumerate(messages, 1):
        content = message.get("content") if isinstance(message, Mapping) else None
        if pictures and isinstance(content, list):
            if not content or not all(map(_is_part, content)):
                raise InputError(
                    f'The parts of message {number} must look like {{"type": "text", "text": "…"}} '
                    'or {"type": "image", "image": picture}.'
                )
        elif not isinstance(content, str):
            raise InputError(f'Message {number} must look like {{"role": "user", "content": "…"}}.')
        if message.get("role") not in ("system", "user", "assistant", "tool"):
            raise InputError(
                f"Message {number} has the role {message.get('role')!r}. "
                "Use system, user, assistant or tool."
            )
        checked.append(message)
    return checked
