"""From messages to token ids, and where the reply to them ends."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from edgekit.bundle.manifest import Text
from edgekit.llm.prompts.chat_template import ChatTemplate, Message, template_of
from edgekit.llm.prompts.control_tokens import ControlTokens
from edgekit.llm.prompts.tokenizer import Tokenizer
from edgekit.llm.reasoning import CLOSE

Variables = Mapping[str, Any] | None

_AFTER_REPLY = 2


@dataclass(frozen=True)
class EndOfTurn:
    """What a template puts after a reply: a control token, or failing that plain text."""

    token: int | None = None
    text: str | None = None


class Chat:
    def __init__(
        self, template: ChatTemplate, tokenizer: Tokenizer, markup: Sequence[str] = ()
    ) -> None:
        """``markup`` is what goes into prompts besides the template's own text."""
        self._template, joints = template, template.joints()
        self.takes_turns, self.reasons = bool(joints), CLOSE in template.source
        self.controls = ControlTokens(tokenizer, [*(joints or [template.source]), *markup])
        #: The template looks for these in messages, as it does for the end of reasoning.
        self._tags = set(re.findall(r"</?\w{1,40}>", template.source))
        after_reply = joints[_AFTER_REPLY] if joints else ""
        if spelled := self.controls.spelled_in(after_reply):
            self.end_of_turn = EndOfTurn(token=self.controls.id_of(spelled[0]))
        else:
            self.end_of_turn = EndOfTurn(text=after_reply.rstrip() or None)

    def render(self, messages: Sequence[Message], variables: Variables = None) -> str:
        """Returns the prompt for ``controls.encode``.

        Whatever the messages and the variables spell stays plain text.
        """
        given = [list(messages), dict(variables or {})]
        escaped = self._escaped(given)
        prompt = self._template.given(variables or {}).render(messages)
        if escaped == given:
            return prompt
        # A template may treat escaped text differently, so that is used only where it is needed.
        guarded = self._template.given(escaped[1]).render(escaped[0])
        spelled_in = self.controls.spelled_in
        return prompt if spelled_in(prompt) == spelled_in(guarded) else guarded

    def ids(
        self, messages: Sequence[Message], context: int, variables: Variables = None
    ) -> list[int]:
        return self.controls.encode(self.render(messages, variables), context)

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
        return Chat(template, tokenizer)
    places = product(range(1, tiling.max_tiles + 1), repeat=2)
    markup = [f"<row_{row}_col_{column}>" for row, column in places]
    markup += [tiling.image_token, tiling.boundary_token, tiling.overview_token]
    return Chat(template, tokenizer, markup)


def stop_ids_of(text: Text, chat: Chat | None) -> list[int]:
    """Returns the tokens that end a reply: the model's own, and the one that ends a turn."""
    end_of_turn = chat.end_of_turn.token if chat else None
    return list(dict.fromkeys([*text.stop_ids, *([] if end_of_turn is None else [end_of_turn])]))
