"""The class that ``edgekit.load`` returns for a language model."""

import operator
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import Event, RLock
from typing import TYPE_CHECKING, Any, TypeAlias

from edgekit._arrays import Array
from edgekit._bundle.folder import Bundle
from edgekit._errors import Cancelled, ContextOverflowError, InputError
from edgekit._files import read_text
from edgekit._schema import validate
from edgekit._text.chat import EndOfTurn, chat_of
from edgekit._text.chat_template import Message, checked_messages
from edgekit._text.control_tokens import ControlTokens
from edgekit._text.decoder import Decoder
from edgekit._text.prefix_cache import PrefixCache
from edgekit._text.replies import Cancellation, FinishReason, Options, Reply, Request, Stream
from edgekit._text.sampling import Sampler
from edgekit._text.speculation import Speculator
from edgekit._text.text_stream import Detokenizer, StopStrings
from edgekit._text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from typing_extensions import Unpack

Prompt: TypeAlias = str | Sequence[Message] | Sequence[int] | Array

_LEADING_TOKENS = 8


@dataclass(frozen=True)
class _Encoded:
    ids: list[int]
    #: For the prefix cache: the ids, or where a tile's embedding goes, the key of that tile.
    keys: list[int]
    tiles: Mapping[int, Any] = field(default_factory=dict)
    is_chat: bool = False
    #: The last ids of a text that the reply continues.
    lead: Sequence[int] = ()


class TextModel:
    """A loaded language model. Calls from several threads take turns."""

    def __init__(
        self,
        bundle: Bundle,
        decoder: Decoder,
        threads: int,
        *,
        speculator: Speculator | None = None,
        longest_reply: int | None = None,
    ) -> None:
        self._speculator = speculator or Speculator(())
        self._longest_reply = longest_reply or decoder.capacity
        self._text = text = bundle.runnable.text
        path = bundle.folder / text.tokenizer
        self._tokenizer = Tokenizer(read_text(path), str(path))
        self._chat = chat_of(text, self._tokenizer)
        self._end_of_turn = self._chat.end_of_turn if self._chat else EndOfTurn()
        self._stop_ids = {*text.stop_ids, self._end_of_turn.token}
        self._decoder, self._context = decoder, decoder.capacity
        self._cache = PrefixCache(decoder)
        self._lock = RLock()
        self._pictured = None
        if text.tiling and self._chat:
            from edgekit._text.pictured import PicturedChat, TileEncoder  # These need Pillow.

            self._encode_tile = TileEncoder(bundle.runnable, threads=threads)
            self._pictured = PicturedChat(text.tiling, self._chat, self._context)

    @property
    def context_length(self) -> int:
        """Tokens that a prompt and its reply can have together."""
        return self._context

    def generate(self, prompt: Prompt, **options: "Unpack[Options]") -> Reply:
        """Answer a user message, a list of messages, or token ids. Greedy by default."""
        with self._lock:
            stream = self.stream(prompt, **options)
            for _ in stream:
                pass
        assert stream.reply is not None
        return stream.reply

    def stream(self, prompt: Prompt, **options: "Unpack[Options]") -> Stream:
        """Like ``generate``, piece by piece. Bad input is refused here, before any piece."""
        request = validate(Request, options, "The request")
        encoded, cancellation = self._encoded(prompt, request), Cancellation(request.cancel)
        self._check_ids(encoded.ids, room=1)
        return Stream(self._pieces(encoded, request, cancellation), cancellation)

    def logits(self, token_ids: Sequence[int] | Array) -> Array:
        """Float32 ``[len(token_ids), vocab]``, through the same graphs as generation."""
        ids = _as_ids(token_ids)
        self._check_ids(ids, room=0)
        with self._lock:
            return self._cache.logits(ids, rows=len(ids))

    def reset(self) -> None:
        """Forget the cached prefix, so that the next call computes its whole prompt."""
        with self._lock:
            self._cache.clear()

    def _seconds_per_tile(self) -> float:
        return self._encode_tile.seconds()

    def _encoded(self, prompt: Prompt, request: Request) -> _Encoded:
        continues_text = isinstance(prompt, str) and (request.raw or self._chat is None)
        messages = None if continues_text else _as_messages(prompt)
        if messages and self._pictured:
            with self._lock:
                seen = self._pictured.prompt(messages, request.images, request.tiles)
            return _Encoded(seen.ids, seen.keys, seen.tiles, is_chat=True)
        if request.images or request.tiles:
            raise InputError(
                "Pictures go with a message, not with raw text or token ids."
                if self._pictured
                else "This model takes no pictures."
            )
        if not continues_text:
            ids = self._chat_ids(messages) if messages else _as_ids(prompt)
            return _Encoded(ids, ids, is_chat=bool(messages))
        text = str(prompt)
        if request.raw:
            self._tokenizer.check_length(text, self._context)
            ids = self._tokenizer.encode(text, add_special_tokens=True)
        else:
            warnings.warn(
                "This model has no chat template, so it continues the text.", stacklevel=3
            )
            controls = self._controls
            ids = self._tokenizer.start_ids() + controls.encode(
                controls.escape(text), self._context
            )
        return _Encoded(ids, ids, lead=ids[-_LEADING_TOKENS:])

    @cached_property
    def _controls(self) -> ControlTokens:
        return ControlTokens(self._tokenizer)

    def _chat_ids(self, messages: Sequence[Any]) -> list[int]:
        if self._chat is None:
            raise InputError("This model has no chat template. Give it plain text instead.")
        with self._lock:
            return self._chat.ids(checked_messages(messages), self._context)

    def _check_ids(self, ids: list[int], *, room: int) -> None:
        if not ids:
            raise InputError("The prompt is empty.")
        vocab_size = self._text.vocab_size
        if outside := [token for token in ids if not 0 <= token < vocab_size]:
            raise InputError(f"Token id {outside[0]} is outside the vocabulary of {vocab_size}.")
        if len(ids) + room > self._context:
            raise ContextOverflowError(len(ids), self._context)

    def _pieces(
        self, prompt: _Encoded, request: Request, cancel: Event
    ) -> Generator[str, None, Reply]:
        stop_ids, stop_strings = set() if request.ignore_eos else self._stop_ids, [*request.stop]
        if prompt.is_chat and self._end_of_turn.text and not request.ignore_eos:
            stop_strings.append(self._end_of_turn.text)
        stops = StopStrings(stop_strings, self._tokenizer.added_tokens)
        detokenizer = Detokenizer(self._tokenizer.decode, prompt.lead)
        ids, text, evicted = list[int](), "", 0
        reason: FinishReason = "length"
        try:
            for token, evicted in self._tokens(prompt, request, cancel):  # noqa: B007
                if token in stop_ids:
                    reason = "stop"
                    break
                ids.append(token)
                if piece := stops.push(detokenizer.push(token), token):
                    text += piece
                    yield piece
                if stops.stopped:
                    break
        except Cancelled:
            reason = "cancelled"
        if piece := stops.push(detokenizer.flush()) + stops.flush():
            text += piece
            yield piece
        return Reply(text, ids, prompt.ids, "stop" if stops.stopped else reason, evicted)

    def _tokens(
        self, prompt: _Encoded, request: Request, cancel: Event
    ) -> Iterator[tuple[int, int]]:
        """Each token, and how many before it had been evicted.

        A token is picked as if there were no guesses. A right one only saves a step.
        """
        sampler, speculator = Sampler(request), self._speculator
        ids, keys = list(prompt.ids), list(prompt.keys)
        longest = self._longest_reply if request.max_tokens is None else request.max_tokens
        end = min(self._context, len(ids) + longest)
        while len(ids) < end:
            # Each step names its whole sequence, so streams that interleave stay right.
            with self._lock:
                room = self._cache.room_after(keys)
                step = speculator.propose(ids, min(room, end - len(ids) - 1))
                start_s, tokens = speculator.clock(), []
                rows = self._cache.logits(
                    keys + step.tokens,
                    rows=1 + len(step.tokens),
                    cancel=cancel,
                    embed=lambda key: self._encode_tile(prompt.tiles[key]),
                )
                seconds, evicted = speculator.clock() - start_s, self._decoder.evicted
                for row, guess in zip(rows, [*step.tokens, None], strict=True):
                    tokens.append(sampler.pick(row, ids))
                    ids.append(tokens[-1])
                    if tokens[-1] != guess:
                        break
                if room >= 0:
                    speculator.learn(step, tokens, seconds)
            keys += tokens
            for token in tokens:
                if cancel.is_set():
                    raise Cancelled
                yield token, evicted


def _as_messages(prompt: Any) -> Sequence[Any] | None:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    is_chat = isinstance(prompt, Sequence) and prompt and isinstance(prompt[0], Mapping)
    return list(prompt) if is_chat else None


def _as_ids(values: Any) -> list[int]:
    try:
        if not isinstance(values, bytes):
            return [operator.index(value) for value in values]
    except TypeError:
        pass
    raise InputError("A prompt is a string, a list of messages or a flat list of token ids.")
