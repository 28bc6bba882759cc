"""From whatever a caller gives as a prompt to the ids that a bundle takes."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

from edgekit.bundle.folder import Bundle
from edgekit.common.arrays import Array
from edgekit.errors import ContextOverflowError, InputError
from edgekit.llm.constraints.matching import Vocabulary
from edgekit.llm.decoders.prefix_cache import shared_length
from edgekit.llm.prompts.chat import EndOfTurn, Framing, chat_of, stop_ids_of
from edgekit.llm.prompts.chat_template import Message, checked_messages
from edgekit.llm.prompts.control_tokens import ControlTokens
from edgekit.llm.prompts.tokenizer import Tokenizer
from edgekit.llm.replies import Request
from edgekit.llm.reuse import Origin, digest_of
from edgekit.llm.session import EncodedPrompt

Prompt: TypeAlias = str | Sequence[Message] | Sequence[int] | Array

_USER: Message = {"role": "user"}


def tokenizer_of(bundle: Bundle) -> Tokenizer:
    path = bundle.folder / bundle.decoder.text.tokenizer
    return Tokenizer(path.read_text("utf-8-sig", errors="replace"), str(path))


class Prompter:
    def __init__(self, bundle: Bundle, context: int, threads: int) -> None:
        text, self._context = bundle.decoder.text, context
        self.vocab_size, self.tokenizer = text.vocab_size, tokenizer_of(bundle)
        self.chat = chat_of(text, self.tokenizer)
        self.end_of_turn = self.chat.end_of_turn if self.chat else EndOfTurn()
        self.stop_ids = set(stop_ids_of(text, self.chat))
        self._markup = text.chat_template or ""
        self.pictured = None
        if text.tiling and self.chat:
            from edgekit.llm.prompts.pictured import PicturedChat, TileEncoder  # These need Pillow.

            encoder = TileEncoder(bundle.decoder, threads=threads)
            self.pictured = PicturedChat(text.tiling, self.chat, encoder, context)

    def of_messages(
        self,
        messages: Sequence[Any],
        images: Sequence[Any] = (),
        tiles: int | None = None,
        framing: Framing | None = None,
    ) -> EncodedPrompt:
        if self.chat is None:
            raise InputError("This model has no chat template. Give it plain text instead.")
        if self.pictured is None:
            return self.of_ids(self.chat.ids(checked_messages(messages), self._context, framing))
        prompt = self.pictured.prompt(messages, images, tiles, framing)
        self.of_ids(prompt.ids)
        return prompt

    def shared_start(
        self,
        opening: Sequence[Any],
        framing: Framing,
        tiles: int | None = None,
        follower: Message = _USER,
    ) -> list[int]:
        """Returns the keys that conversations share if ``follower`` comes next, with any text."""
        first, *others = (
            self.of_messages([*opening, {**follower, "content": text}], (), tiles, framing).keys
            for text in ("A", "1", " ", "\n\nA")
        )
        return first[: min(shared_length(first, other) for other in others)]

    def with_origin(
        self,
        prompt: EncodedPrompt,
        messages: Sequence[Any] | None,
        request: Request,
        framing: Framing,
    ) -> EncodedPrompt:
        """Adds to a prompt what decides how much of earlier sequences it may reuse."""
        if request.reuse == "tokens" and not request.cache_salt:
            return prompt
        prompt = replace(prompt, origin=(origin := Origin(request.cache_salt, request.reuse)))
        if request.reuse != "messages":
            return prompt
        if not messages:  # Raw text counts as one message.
            origin.messages.append(digest_of(prompt.ids))
            return prompt
        checked = checked_messages(messages, pictures=True)
        origin.messages += map(digest_of, checked)
        # The rest of the request also reaches the prompt, so it must be equal too.
        tools = [tool.for_templates() for tool in framing.tools]
        rest = framing.variables, tools, request.tiles, request.images, request.video
        origin.messages[0] = digest_of([origin.messages[0], rest])
        if framing.continues:
            origin.messages[-1] = digest_of([origin.messages[-1], "continued"])

        def tokens_of_messages(count: int) -> int:
            follower = {k: v for k, v in checked[count].items() if k in ("role", "tool_call_id")}
            try:
                start = self.shared_start(
                    checked[:count], replace(framing, continues=False), request.tiles, follower
                )
            except InputError:  # The template takes no conversation that ends there.
                return 0
            return shared_length(prompt.keys, start)

        return replace(prompt, tokens_of_messages=tokens_of_messages)

    def of_text(self, text: str, *, raw: bool) -> EncodedPrompt:
        """Tokenizes plain text. Only raw text can spell control tokens."""
        if raw:
            self.tokenizer.check_length(text, self._context)
            return self.of_ids(self.tokenizer.encode(text, add_special_tokens=True))
        ids = self._controls.encode(self._controls.escape(text), self._context)
        return self.of_ids(self.tokenizer.start_ids() + ids)

    def of_ids(self, given: Any, *, room: int = 1) -> EncodedPrompt:
        """Checks token ids. ``room`` is the number of tokens that must still fit after them."""
        if not (ids := _as_ids(given)):
            raise InputError("The prompt is empty.")
        for token in (token for token in ids if not 0 <= token < self.vocab_size):
            raise InputError(f"Token id {token} is outside the vocabulary of {self.vocab_size}.")
        if len(ids) + room > self._context:
            raise ContextOverflowError(len(ids), self._context)
        return EncodedPrompt.of(ids)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokenizer, self.vocab_size, self.stop_ids, self._markup)

    @cached_property
    def _controls(self) -> ControlTokens:
        return ControlTokens(self.tokenizer)


def _as_ids(values: Any) -> list[int]:
    try:
        if not isinstance(values, bytes):
            return [operator.index(value) for value in values]
    except TypeError:
        pass
    raise InputError("A prompt is a string, a list of messages or a flat list of token ids.")
