"""The class that ``edgekit.load`` returns for a language model."""

import operator
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from threading import Event, RLock
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from pydantic import Field, field_validator

from edgekit._arrays import Array
from edgekit._bundle.folder import Bundle
from edgekit._errors import Cancelled, ContextOverflowError, InputError
from edgekit._files import read_text
from edgekit._schema import validate
from edgekit._text.chat_template import Message, checked_messages, template_of
from edgekit._text.decoder import Decoder
from edgekit._text.prefix_cache import PrefixCache
from edgekit._text.sampling import Sampler, Sampling
from edgekit._text.speculation import Speculator
from edgekit._text.text_stream import Detokenizer, StopStrings
from edgekit._text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from edgekit._vision.pictures import Picture

Prompt: TypeAlias = str | Sequence[Message] | Sequence[int] | Array
FinishReason: TypeAlias = Literal["stop", "length", "cancelled"]


@dataclass(frozen=True)
class Reply:
    text: str
    #: What the model produced, without the stop id.
    token_ids: list[int]
    prompt_token_ids: list[int]
    finish_reason: FinishReason


class Options(TypedDict, total=False):
    """The keyword arguments of ``generate`` and ``stream``. docs/running.md has the defaults."""

    max_tokens: int | None
    temperature: float
    top_k: int | None
    top_p: float
    min_p: float
    repetition_penalty: float
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool
    raw: bool
    cancel: Event | None
    images: "Sequence[Picture] | Picture | None"
    tiles: int | None


class _Request(Sampling, arbitrary_types_allowed=True):
    max_tokens: int | None = Field(default=None, ge=0)
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False
    raw: bool = False
    cancel: Event | None = None
    images: tuple[Any, ...] = ()
    tiles: int | None = Field(default=None, ge=1)

    @field_validator("images", mode="before")
    @classmethod
    def _several(cls, images: Any) -> Any:
        return images if isinstance(images, list | tuple) else () if images is None else (images,)

    @field_validator("stop", mode="before")
    @classmethod
    def _listed(cls, stop: Any) -> Any:
        stops = [stop] if isinstance(stop, str) else stop or []
        if isinstance(stops, Sequence) and "" in stops:
            raise ValueError("a stop string cannot be empty")
        return stops


class Stream(Iterator[str]):
    """Pieces of a reply. ``close`` cancels; ``reply`` is set once the pieces have run out."""

    def __init__(self, pieces: Generator[str, None, Reply]) -> None:
        self._pieces = pieces
        self.reply: Reply | None = None

    def __next__(self) -> str:
        try:
            return next(self._pieces)
        except StopIteration as end:
            self.reply = self.reply or end.value
            raise

    def close(self) -> None:
        self._pieces.close()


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
        self._template = template_of(text)
        self._context = decoder.capacity
        self._cache = PrefixCache(decoder)
        self._lock = RLock()
        self._pictured = None
        if text.tiling and self._template:
            from edgekit._text.pictured import PicturedChat, TileEncoder  # These need Pillow.

            self._encode_tile = TileEncoder(bundle.runnable, threads=threads)
            self._pictured = PicturedChat(
                text.tiling, self._template, self._tokenizer, self._context
            )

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
        request = validate(_Request, options, "The request")
        continues_text = isinstance(prompt, str) and (request.raw or self._template is None)
        messages = None if continues_text else _as_messages(prompt)
        if messages and self._pictured:
            with self._lock:
                seen = self._pictured.prompt(messages, request.images, request.tiles)
            self._check_ids(seen.ids, room=1)
            detokenizer = Detokenizer(self._tokenizer.decode, ())
            return Stream(self._pieces(seen.ids, request, detokenizer, seen.keys, seen.tiles))
        if request.images or request.tiles:
            raise InputError(
                "Pictures go with a message, not with raw text or token ids."
                if self._pictured
                else "This model takes no pictures."
            )
        if continues_text:
            if not request.raw:
                warnings.warn(
                    "This model has no chat template, so it continues the text.", stacklevel=2
                )
            ids = self._tokenizer.encode(str(prompt), add_special_tokens=True)
        else:
            ids = self._chat_ids(messages) if messages else _as_ids(prompt)
        self._check_ids(ids, room=1)
        detokenizer = Detokenizer(self._tokenizer.decode, ids[-8:] if continues_text else ())
        return Stream(self._pieces(ids, request, detokenizer, ids, {}))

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

    def _chat_ids(self, messages: Sequence[Any]) -> list[int]:
        if self._template is None:
            raise InputError("This model has no chat template. Give it plain text instead.")
        with self._lock:
            return self._tokenizer.encode(self._template.render(checked_messages(messages)))

    def _check_ids(self, ids: list[int], *, room: int) -> None:
        if not ids:
            raise InputError("The prompt is empty.")
        vocab_size = self._text.vocab_size
        if outside := [token for token in ids if not 0 <= token < vocab_size]:
            raise InputError(f"Token id {outside[0]} is outside the vocabulary of {vocab_size}.")
        if len(ids) + room > self._context:
            raise ContextOverflowError(len(ids), self._context)

    def _pieces(
        self,
        prompt_ids: list[int],
        request: _Request,
        detokenizer: Detokenizer,
        prompt_keys: list[int],
        tiles: Mapping[int, Any],
    ) -> Generator[str, None, Reply]:
        stops, stop_ids = StopStrings(request.stop), self._text.stop_ids * (not request.ignore_eos)
        ids, text = list(prompt_ids), ""
        reason: FinishReason = "length"
        try:
            for token in self._tokens(prompt_ids, prompt_keys, request, tiles):
                if token in stop_ids:
                    reason = "stop"
                    break
                ids.append(token)
                if piece := stops.push(detokenizer.push(token)):
                    text += piece
                    yield piece
                if stops.stopped:
                    break
        except Cancelled:
            reason = "cancelled"
        if piece := stops.push(detokenizer.flush()) + stops.flush():
            text += piece
            yield piece
        return Reply(text, ids[len(prompt_ids) :], prompt_ids, "stop" if stops.stopped else reason)

    def _tokens(
        self, ids: list[int], keys: list[int], request: _Request, tiles: Mapping[int, Any]
    ) -> Iterator[int]:
        """Each token is picked as if there were no guesses. A right one only saves a step."""
        sampler, speculator, ids, keys = Sampler(request), self._speculator, list(ids), list(keys)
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
                    cancel=request.cancel,
                    embed=lambda key: self._encode_tile(tiles[key]),
                )
                seconds = speculator.clock() - start_s
                for row, guess in zip(rows, [*step.tokens, None], strict=True):
                    tokens.append(sampler.pick(row, ids))
                    ids.append(tokens[-1])
                    if tokens[-1] != guess:
                        break
                if room >= 0:
                    speculator.learn(step, tokens, seconds)
            keys += tokens
            for token in tokens:
                if request.cancel and request.cancel.is_set():
                    raise Cancelled
                yield token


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
