"""The task ``text``: a language model that continues a text or answers messages."""

from collections.abc import Generator, Mapping, Sequence
from threading import Event
from typing import TYPE_CHECKING, Any

from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import SamplingRecord
from edgekit.common.arrays import Array
from edgekit.errors import Cancelled, InputError, warn
from edgekit.llm.loading import open_session
from edgekit.llm.options import LoadOptions
from edgekit.llm.prompts.chat_template import as_parts, checked_messages
from edgekit.llm.prompts.prompter import Prompt, Prompter
from edgekit.llm.reasoning import CLOSE, OPEN, ReasoningSplitter
from edgekit.llm.replies import (
    Cancellation,
    FinishReason,
    Options,
    Reply,
    Request,
    Stream,
    request_of,
)
from edgekit.llm.session import EncodedPrompt, Session
from edgekit.llm.text_stream import Detokenizer, StopStrings
from edgekit.tasks import Bar, Task

if TYPE_CHECKING:
    from typing_extensions import Unpack

#: How a token is spelled can depend on a few tokens before it.
_LEADING_TOKENS = 8


class TextModel:
    """A loaded language model. Calls from several threads take turns."""

    def __init__(
        self, session: Session, prompter: Prompter, sampling: SamplingRecord | None = None
    ) -> None:
        self._session, self._prompter = session, prompter
        self._sampling = sampling or SamplingRecord()

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its reply can have together."""
        return self._session.decoder.capacity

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
        continues_text = isinstance(prompt, str) and (request.raw or prompter.chat is None)
        messages = None if continues_text else _as_messages(prompt)
        if (request.images or request.video or request.tiles) and not (
            messages and prompter.pictured
        ):
            raise InputError(
                "Pictures go with a message, not with raw text or token ids."
                if prompter.pictured
                else "This model takes no pictures."
            )
        if request.template_variables and not messages:
            raise InputError("Template variables go with messages, and need a chat template.")
        if continues_text and not request.raw:
            warn("This model has no chat template, so it continues the text.")
        stops, lead = [*request.stop], []
        if messages:
            messages = _with_video(messages, request.video) if request.video else messages
            with self._session.lock:
                encoded = prompter.of_messages(
                    messages, request.images, request.tiles, request.template_variables
                )
            if prompter.end_of_turn.text and not request.ignore_eos:
                stops.append(prompter.end_of_turn.text)
        elif continues_text:
            encoded = prompter.of_text(str(prompt), raw=request.raw)
            lead = encoded.ids[-_LEADING_TOKENS:]
        else:
            encoded = prompter.of_ids(prompt)
        cancellation = Cancellation(request.cancel)
        reasons = bool(messages and prompter.chat and prompter.chat.reasons)
        pieces = self._pieces(encoded, request, stops, lead, reasons, cancellation)
        return Stream(pieces, cancellation)

    def logits(self, token_ids: Sequence[int] | Array) -> Array:
        """Returns float32 ``[len(token_ids), vocab]``, from the same graphs as generation."""
        ids = self._prompter.of_ids(token_ids, room=0).ids
        with self._session.lock:
            return self._session.cache.logits(ids, rows=len(ids))

    def reset(self) -> None:
        """Forgets the cached prefix, so that the next call computes its whole prompt."""
        self._session.reset()

    def _pieces(
        self,
        prompt: EncodedPrompt,
        request: Request,
        stop_strings: list[str],
        lead: list[int],
        reasons: bool,
        cancel: Event,
    ) -> Generator[str, None, Reply]:
        tokenizer = self._prompter.tokenizer
        stop_ids = set() if request.ignore_eos else self._prompter.stop_ids
        stops = StopStrings(stop_strings, tokenizer.added_tokens)
        detokenizer = Detokenizer(tokenizer.decode, lead)
        # The text of a reply leaves out special tokens, which these tags may be.
        special = (t for t in tokenizer.added_tokens if t.special and reasons)
        tags = {t.id: t.spelling for t in special if t.spelling in (OPEN, CLOSE)}
        end = (tags.get(n) or tokenizer.decode([n]) for n in prompt.ids[-_LEADING_TOKENS:])
        splitter = ReasoningSplitter(reasons=reasons, prompt_end="".join(end) if reasons else "")
        ids, text, reasoning, evicted = list[int](), list[str](), list[str](), 0

        def shown(thought: str, answer: str) -> list[str]:
            reasoning.append(thought)
            text.append(answer)
            if thought and request.on_reasoning:
                request.on_reasoning(thought)
            return [answer] if answer else []

        reason: FinishReason = "length"
        tokens = self._session.tokens(prompt, request.max_tokens, request, cancel)
        try:
            for token, evicted in tokens:  # noqa: B007
                if token in stop_ids:
                    reason = "stop"
                    break
                ids.append(token)
                piece = stops.push(detokenizer.push(token) + tags.get(token, ""), token)
                yield from shown(*splitter.push(piece))
                if stops.stopped:
                    break
        except Cancelled:
            reason = "cancelled"
        yield from shown(*splitter.push(stops.push(detokenizer.flush()) + stops.flush()))
        yield from shown(*splitter.flush())
        reason = "stop" if stops.stopped else reason
        ties = self._session.near_ties_may_differ
        return Reply("".join(text), ids, prompt.ids, reason, evicted, ties, "".join(reasoning))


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
    bars: Mapping[str, Bar] = {
        "f32": Bar(1e-4, 0.99),
        "f16": Bar(0.005, 0.95),
        "w8": Bar(0.02, 0.90),
        "w8a8": Bar(0.05, 0.85),
        "w4": Bar(0.10, 0.75),
        "w8a16": Bar(0.03, 0.88),
        "w4a16": Bar(0.10, 0.75),
    }

    def load(self, bundle: Bundle, threads: int, options: LoadOptions) -> TextModel:
        session = open_session(bundle, threads, options)
        prompter = Prompter(bundle, session.decoder.capacity, threads)
        return TextModel(session, prompter, bundle.decoder.text.sampling)


TASK = TextTask()
