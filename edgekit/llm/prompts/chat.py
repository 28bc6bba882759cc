"""From messages to token ids, and where the reply to them ends."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

from edgekit.bundle.text import Text
from edgekit.bundle.tool_calls import ToolFormat
from edgekit.errors import InputError
from edgekit.llm.prompts.chat_template import ChatTemplate, Message, as_parts, template_of
from edgekit.llm.prompts.control_tokens import ControlTokens
from edgekit.llm.prompts.tokenizer import Tokenizer
from edgekit.llm.reasoning import tags_in
from edgekit.llm.tools.conversation import as_shown
from edgekit.llm.tools.definitions import Tool
from edgekit.llm.tools.learning import learn_format

_AFTER_REPLY = 2
#: Marks where a continued message ends. It is not a character, so no text has a use for it.
_END = "\ufdd2"


@dataclass(frozen=True)
class Framing:
    """What decides a prompt's text, besides its messages."""

    variables: Mapping[str, Any] = field(default_factory=dict)
    tools: Sequence[Tool] = ()
    #: The prompt ends inside the last message, and opens no reply after it.
    continues: bool = False


@dataclass(frozen=True)
class EndOfTurn:
    """What a template puts after a reply: a control token, or failing that plain text."""

    token: int | None = None
    text: str | None = None


class Chat:
    def __init__(
        self,
        template: ChatTemplate,
        tokenizer: Tokenizer,
        markup: Sequence[str] = (),
        text: Text | None = None,
    ) -> None:
        """``markup`` is what goes into prompts besides the template's own text."""
        self._tokenizer, self._text = tokenizer, text
        self._template, joints = template, template.joints()
        self.takes_turns, self.reasoning_tags = bool(joints), tags_in(template.source)
        self.takes_system = template.takes_system()
        own_text = [*(joints or [template.source]), *template.joints(("system", "user"))]
        self.controls = ControlTokens(tokenizer, [*own_text, *markup])
        #: The template looks for these in messages, as it does for the end of reasoning.
        self._tags = set(re.findall(r"</?\w{1,40}>", template.source))
        after_reply = joints[_AFTER_REPLY] if joints else ""
        if spelled := self.controls.spelled_in(after_reply):
            self.end_of_turn = EndOfTurn(token=self.controls.id_of(spelled[0]))
        else:
            self.end_of_turn = EndOfTurn(text=after_reply.rstrip() or None)

    @property
    def template_variables(self) -> set[str]:
        return self._template.variables

    @cached_property
    def tool_format(self) -> ToolFormat:
        """It is learnt at conversion, or now if the bundle does not say how values are spelled."""
        stored = self._text.tool_format if self._text else None
        if stored and (stored.pairs is None or stored.pairs.words is not None):
            return stored
        added = {token.id: token.spelling for token in self._tokenizer.added_tokens}
        stop_ids = stop_ids_of(self._text, self) if self._text else []
        return learn_format(
            self._template, added.values(), [added[n] for n in stop_ids if n in added]
        )

    def render(self, messages: Sequence[Message], framing: Framing | None = None) -> str:
        """Returns the prompt for ``controls.encode``.

        Whatever the messages, the tools and the variables spell stays plain text.
        """
        framing = framing or Framing()
        given = [
            list(messages),
            dict(framing.variables),
            [t.for_templates() for t in framing.tools],
        ]
        escaped = self._escaped(given)
        prompt = self._rendered(framing.continues, *given)
        if escaped == given:
            return prompt
        # A template may treat escaped text differently, so that is used only where it is needed.
        guarded = self._rendered(framing.continues, *escaped)
        spelled_in = self.controls.spelled_in
        return prompt if spelled_in(prompt) == spelled_in(guarded) else guarded

    def ids(
        self, messages: Sequence[Message], context: int, framing: Framing | None = None
    ) -> list[int]:
        return self.controls.encode(self.render(messages, framing), context)

    def _rendered(self, continues: bool, messages: Any, variables: Any, tools: Any) -> str:
        template = self._template.given(variables)
        if tools or any("tool_calls" in message for message in messages):
            messages = as_shown(messages, tools, self.tool_format, self.takes_system)
            tools = tools if self.tool_format.shows_tools else None
        if not continues:
            return template.render(messages, tools=tools)
        *earlier, last = messages
        if last["role"] != "assistant" or "tool_calls" in last:
            raise InputError(
                "Only a last message of the assistant's, without calls, can be continued."
            )
        text = "".join(part.get("text", "") for part in as_parts(last["content"]))
        marked = template.render(
            [*earlier, {**last, "content": text + _END}], reply=False, tools=tools
        )
        if _END not in marked:
            raise InputError("The chat template drops the last message, so it cannot be continued.")
        return marked.rpartition(_END)[0]

    def _escaped(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.controls.escape(value, self._tags)
        if isinstance(value, Mapping):
            return {self._escaped(key): self._escaped(inner) for key, inner in value.items()}
        return list(map(self._escaped, value)) if isinstance(value, list | tuple) else value


def chat_of(text: Text, tokenizer: Tokenizer) -> Chat | None:
    if (template := template_of(text)) is None:
        return None
    if (tiling := text.tiling) is None:
        return Chat(template, tokenizer, text=text)
    places = product(range(1, tiling.max_tiles + 1), repeat=2)
    markup = [f"<row_{row}_col_{column}>" for row, column in places]
    markup += [tiling.image_token, tiling.boundary_token, tiling.overview_token]
    return Chat(template, tokenizer, markup, text)


def stop_ids_of(text: Text, chat: Chat | None) -> list[int]:
    """Returns the tokens that end a reply: the model's own, and the one that ends a turn."""
    end_of_turn = chat.end_of_turn.token if chat else None
    return list(dict.fromkeys([*text.stop_ids, *([] if end_of_turn is None else [end_of_turn])]))
