"""The task ``text``: a language model that continues a text or answers messages."""

import os
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from edgekit.bundle.folder import Bundle
from edgekit.bundle.text import SamplingRecord
from edgekit.common.arrays import Array
from edgekit.errors import Cancelled, InputError, warn
from edgekit.files.writing import check_writable
from edgekit.llm.decoders.prefix_cache import shared_length
from edgekit.llm.loading import open_session
from edgekit.llm.options import LoadOptions
from edgekit.llm.prompts.chat import Framing
from edgekit.llm.prompts.chat_template import as_parts, checked_messages
from edgekit.llm.prompts.prompter import Prompt, Prompter
from edgekit.llm.reading import ReplyReader
from edgekit.llm.replies import (
    Cancellation,
    FinishReason,
    Options,
    Reply,
    Request,
    Stream,
    Variable,
    request_of,
)
from edgekit.llm.sampling import Sampler
from edgekit.llm.session import EncodedPrompt, Session
from edgekit.llm.shaping import Toolbox, has_form
from edgekit.llm.states.files import STATE_FILE, identity_of, read_state, write_state
from edgekit.llm.tools.definitions import checked_tools
from edgekit.tasks import Task

if TYPE_CHECKING:
    from typing_extensions import Unpack


class TextModel:
    """A loaded language model. Calls from several threads take turns."""

    def __init__(
        self,
        session: Session,
        prompter: Prompter,
        sampling: SamplingRecord | None = None,
        identity: bytes = b"",
    ) -> None:
        self._session, self._prompter, self._identity = session, prompter, identity
        self._sampling = sampling or SamplingRecord()

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its reply can have together."""
        return self._session.decoder.capacity

    @property
    def takes_pictures(self) -> bool:
        return self._prompter.pictured is not None

    @property
    def template_variables(self) -> set[str]:
        """The names that the chat template reads, and that ``template_variables=`` may give."""
        return set(self._prompter.chat.template_variables if self._prompter.chat else ())

    def token_bytes(self, token_id: int) -> bytes:
        """Returns what a token spells, which may be a part of a UTF-8 character."""
        [token_id] = self._prompter.of_ids([token_id], room=0).ids
        return self._prompter.vocabulary.bytes_of(token_id)

    def generate(self, prompt: Prompt, **options: "Unpack[Options]") -> Reply:
        """Answers a user message, a list of messages, or token ids."""
        with self._session.lock:
            stream = self.stream(prompt, **options)
            for _ in stream:
                pass
        assert stream.reply is not None
        return stream.reply

    def stream(self, prompt: Prompt, **options: "Unpack[Options]") -> Stream:
        """Does what ``generate`` does, and gives the reply piece by piece.

        Bad input is refused here, before any piece.
        """
        request, prompter = request_of(options, self._sampling), self._prompter
        is_held, tools = has_form(request), checked_tools(request.tools)
        if max(request.logit_bias, default=0) >= prompter.vocab_size:
            raise InputError(
                f"`logit_bias=` names a token outside the vocabulary of {prompter.vocab_size}."
            )
        is_text = isinstance(prompt, str) and (request.raw or prompter.chat is None)
        messages = None if is_text else _as_messages(prompt)
        framing = Framing(request.template_variables, tools, request.continue_final_message)
        encoded = self._encoded(prompt, messages, request, framing)
        encoded = prompter.with_origin(encoded, messages, request, framing)

        chat = prompter.chat if messages else None
        tags = chat.reasoning_tags if chat else None
        toolbox = Toolbox(chat.tool_format, tools) if chat and tools else None
        own_stops = [*self._sampling.stop, *filter(None, [chat.end_of_turn.text if chat else None])]
        reader = ReplyReader(
            prompter.tokenizer,
            encoded.ids,
            continues=is_text or framing.continues,
            stops=request.stop if is_held or request.ignore_eos else [*request.stop, *own_stops],
            tags=tags,
            toolbox=toolbox,
            on_reasoning=request.on_reasoning,
        )
        constraint = reader.hold(request, prompter.vocabulary) if is_held or toolbox else None
        sampler = Sampler(request, len(encoded.ids), constraint, request.logprobs)
        cancellation = Cancellation(request.cancel)
        return Stream(self._pieces(encoded, request, sampler, reader, cancellation), cancellation)

    def logits(self, token_ids: Sequence[int] | Array) -> Array:
        """Returns float32 ``[len(token_ids), vocab]``, from the same graphs as generation."""
        ids = self._prompter.of_ids(token_ids, room=0).ids
        return self._session.logits(ids, rows=len(ids))

    def reset(self) -> None:
        """Forgets the cached prefix, so that the next call computes its whole prompt."""
        self._session.reset()

    def save_state(
        self,
        path: str | os.PathLike[str],
        prompt: Prompt | None = None,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        template_variables: Mapping[str, Variable] | None = None,
    ) -> int:
        """Saves what the model has read to a file, and returns the number of tokens.

        It first reads ``prompt``: token ids, raw text, or the opening of conversations, such as a
        system message. An opening is read as far as all of them will share it.
        """
        check_writable(Path(path), STATE_FILE)
        session = self._session
        with session.lock:
            session.cache.saver  # noqa: B018 (it refuses before the work)
            if prompt is not None:
                self._read(prompt, Framing(template_variables or {}, checked_tools(tools or ())))
            return write_state(Path(path), session.cache, self._identity, session.prompt_length)

    def load_state(self, path: str | os.PathLike[str]) -> int:
        """Makes a saved state the cached prefix, and returns its number of tokens."""
        with self._session.lock:
            ids, saved = read_state(Path(path), self._session.cache.saver, self._identity)
            self._session.restore(ids, saved)
        return len(ids)

    def _read(self, prompt: Prompt, framing: Framing) -> None:
        prompter, session = self._prompter, self._session
        if isinstance(prompt, str):
            session.logits(prompter.of_text(prompt, raw=True).ids)
        elif opening := _as_messages(prompt):
            session.logits(ids := prompter.of_ids(prompter.shared_start(opening, framing)).ids)
            if opening[-1]["role"] == "user":  # Such an opening may come as a whole prompt too.
                asked = prompter.of_messages(opening, framing=framing).ids
                session.prompt_length = shared_length(asked[:-1], ids) + 1
        else:
            session.logits(prompter.of_ids(prompt).ids)

    def _encoded(
        self, prompt: Prompt, messages: Sequence[Any] | None, request: Request, framing: Framing
    ) -> EncodedPrompt:
        prompter = self._prompter
        if (request.images or request.video or request.tiles) and not (
            messages and prompter.pictured
        ):
            raise InputError(
                "Pictures go with a message, not with raw text or token ids."
                if prompter.pictured
                else "This model takes no pictures."
            )
        if messages:
            messages = _with_video(messages, request.video) if request.video else messages
            with self._session.lock:
                return prompter.of_messages(messages, request.images, request.tiles, framing)
        if framing.variables or framing.tools or framing.continues:
            raise InputError(
                "Template variables, tools and continuing go with messages, "
                "and need a chat template."
            )
        if not isinstance(prompt, str):
            return prompter.of_ids(prompt)
        if not request.raw:
            warn("This model has no chat template, so it continues the text.")
        return prompter.of_text(prompt, raw=request.raw)

    def _pieces(
        self,
        prompt: EncodedPrompt,
        request: Request,
        sampler: Sampler,
        reader: ReplyReader,
        cancel: Event,
    ) -> Generator[str, None, Reply]:
        stop_ids = set() if request.ignore_eos else self._prompter.stop_ids
        ids, evicted, cached = list[int](), 0, self._session.prepare(prompt)
        reason: FinishReason = "length"
        try:
            for token, evicted in self._session.tokens(prompt, request.max_tokens, sampler, cancel):  # noqa: B007
                if token in stop_ids:
                    reason = "stop"
                    break
                if request.on_token:
                    has_scores = request.logprobs is not None
                    request.on_token(token, sampler.logprobs[len(ids)] if has_scores else None)
                ids.append(token)
                yield from reader.push(token)
                if reader.has_stopped:
                    break
        except Cancelled:
            reason = "cancelled"
        yield from reader.flush()
        ending = reader.ending(reason)
        reply = Reply(
            "".join(reader.pieces),
            ids,
            prompt.ids,
            ending.reason,
            evicted_tokens=evicted,
            near_ties_may_differ=self._session.near_ties_may_differ,
            reasoning="".join(reader.thoughts),
            tool_calls=ending.calls,
            fault=ending.fault,
            cached_tokens=cached,
            logprobs=sampler.logprobs[: len(ids)],
        )
        prompt.origin.add_reply(reply.message)
        return reply


def _as_messages(prompt: Any) -> Sequence[Any] | None:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    is_chat = isinstance(prompt, Sequence) and prompt and isinstance(prompt[0], Mapping)
    return list(prompt) if is_chat else None


def _with_video(messages: Sequence[Any], video: Any) -> list[Any]:
    """Puts it before the content of the last message."""
    *earlier, last = checked_messages(messages, pictures=True)
    parts = [{"type": "video", "video": video}, *as_parts(last["content"])]
    return [*earlier, {**last, "content": parts}]


class TextTask(Task):
    name, noun, form = "text", "a language model", "decoder"
    run_options = frozenset({*Request.model_fields, *vars(LoadOptions()), "system"})

    def load(self, bundle: Bundle, threads: int, options: LoadOptions) -> TextModel:
        session = open_session(bundle, threads, options)
        prompter = Prompter(bundle, session.decoder.capacity, threads)
        return TextModel(session, prompter, bundle.decoder.text.sampling, identity_of(bundle))


TASK = TextTask()
