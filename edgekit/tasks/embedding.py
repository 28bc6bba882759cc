"""The task ``embedding``: a text in, one vector out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from os.path import commonprefix
from pathlib import Path

import numpy as np

from edgekit.binding.libraries.tokenizer import Tokenizer
from edgekit.binding.program import Program
from edgekit.bundle.embedding import EmbeddingRecord
from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import Part
from edgekit.bundle.watching import ModelLock
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.llm.options import LoadOptions
from edgekit.tasks import Task

#: No more of a text is tokenized at once than this for each token that fits.
_MOST_CHARACTERS_PER_TOKEN = 128


@dataclass(frozen=True)
class _Tokens:
    """A text's token ids. Each window has the head, a run of the body, and the tail."""

    head: list[int]
    body: Array
    tail: list[int]

    def windows(self, max_tokens: int) -> Iterator[tuple[Array, int]]:
        """Yields the ids of each window, and how many of them are the text's own."""
        room = max(max_tokens - len(self.head) - len(self.tail), 1)
        for start in range(0, max(len(self.body), 1), room):
            run = self.body[start : start + room]
            yield np.array([*self.head, *run, *self.tail]), len(run)


class Embedder:
    """A loaded embedding model. Calls from several threads take turns."""

    def __init__(
        self, record: EmbeddingRecord, tokenizer: Tokenizer, states_of: Callable[[Array], Array]
    ) -> None:
        """``states_of`` gives the last layer's output for each of a text's token ids."""
        self._record, self._tokenizer, self._states_of = record, tokenizer, states_of
        self._ends = len(tokenizer.encode("", add_special_tokens=True)) - len(tokenizer.start_ids())
        self._lock = ModelLock()

    @property
    def size(self) -> int:
        """The length of a vector."""
        return self._record.size

    @property
    def max_tokens(self) -> int:
        return self._record.max_tokens

    @property
    def prompts(self) -> dict[str, str]:
        """By name, the texts that the model's makers put before each kind of input."""
        return dict(self._record.prompts)

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        truncate: bool | None = None,
        on_window: Callable[[int], object] | None = None,
    ) -> Array:
        """Returns float32 ``[len(texts), size]``, or for one string its vector.

        A text past ``max_tokens`` is embedded in windows, which are averaged by their lengths.
        ``truncate=True`` keeps only its start, and ``truncate=False`` refuses it. ``on_window``
        gets the number of tokens of each short text or window, before that is computed.
        """
        prompt = self._prompt(prompt_name, prompt)
        opening = self._encoded(prompt)
        del opening[len(opening) - self._ends :]
        listed = [texts] if isinstance(texts, str) else texts
        tokenized = [
            self._tokens(f"The text at index {index}", text, prompt, opening, truncate)
            for index, text in enumerate(listed)
        ]
        skipped = len(opening) if prompt and not self._record.pools_prompt else 0
        vectors = np.zeros((len(tokenized), self.size), np.float32)
        for vector, tokens in zip(vectors, tokenized, strict=True):
            vector[:] = self._averaged(tokens, skipped, on_window)
        return np.asarray(vectors[0]) if isinstance(texts, str) else vectors

    def _prompt(self, name: str | None, text: str | None) -> str:
        if name is not None and text is not None:
            raise InputError("Give `prompt_name=` or `prompt=`, not both.")
        if text is not None or (name := name or self._record.default_prompt) is None:
            return text or ""
        if name not in self.prompts:
            known = ", ".join(self.prompts) or "none, so give its text as `prompt=`"
            raise InputError(f"This model has no prompt named {name[:80]!r}. It has {known}.")
        return self.prompts[name]

    def _tokens(
        self, name: str, text: str, prompt: str, opening: list[int], truncate: bool | None
    ) -> _Tokens:
        """``opening`` has the ids of the prompt alone, with the special ones before it."""
        if not isinstance(text, str):
            raise InputError(f"{name} is {type(text).__name__}, not a string.")
        passages = _passages(text, _MOST_CHARACTERS_PER_TOKEN * self.max_tokens)
        ids = self._encoded(prompt + (first := next(passages)))
        ids, tail = ids[: len(ids) - self._ends], ids[len(ids) - self._ends :]
        most = self.max_tokens - len(tail)
        if truncate or (len(ids) <= most and first == text):
            return _Tokens([], np.array(ids[:most], np.int32), tail)
        if truncate is False:
            raise InputError(
                f"{name} is over this model's {self.max_tokens} tokens. Leave out `truncate=` to "
                "embed all of it, or pass `truncate=True` to embed only its start."
            )
        # The prompt's last token may have merged with the text's first.
        if (head := len(commonprefix([opening, ids]))) >= most:
            raise InputError(f"The prompt leaves no room in this model's {self.max_tokens} tokens.")
        runs = chain([ids[head:]], (self._encoded(each, marked=False) for each in passages))
        return _Tokens(ids[:head], np.fromiter(chain.from_iterable(runs), np.int32), tail)

    def _encoded(self, text: str, marked: bool = True) -> list[int]:
        cased = text.lower() if self._record.lowers_case else text
        return self._tokenizer.encode(cased, add_special_tokens=marked)

    def _averaged(
        self, tokens: _Tokens, skipped: int, on_window: Callable[[int], object] | None
    ) -> Array:
        total = np.zeros(self.size, np.float64)
        for ids, own in tokens.windows(self.max_tokens):
            if on_window:
                on_window(len(ids))
            vector = self._pooled(ids, skipped)
            if own == len(tokens.body):
                return vector
            total += vector * (own / len(tokens.body))
        return of_unit_length(total[None])[0] if self._record.normalises else total

    def _pooled(self, ids: Array, skipped: int) -> Array:
        record = self._record
        with self._lock:
            states = self._states_of(ids)[min(skipped, len(ids) - 1) :]
        if record.pooling == "cls":
            vector = states[0]
        else:
            vector = states.max(axis=0) if record.pooling == "max" else states.mean(axis=0)
        return np.asarray(of_unit_length(vector[None])[0] if record.normalises else vector)


def _passages(text: str, most_characters: int) -> Iterator[str]:
    """Cuts a text before spaces where it has any, so that its words keep their tokens."""
    start = 0
    while len(text) - start > most_characters:
        space = text.rfind(" ", start + most_characters // 2, start + most_characters)
        end = start + most_characters if space < 0 else space
        yield text[start:end]
        start = end
    yield text[start:]


def of_unit_length(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))


def open_embedder(folder: Path, part: Part, record: EmbeddingRecord, threads: int) -> Embedder:
    program = Program(folder / part.files[0], threads=threads, capacity=record.max_tokens)

    def states_of(ids: Array) -> Array:
        program.run(ids, states := np.empty((len(ids), record.size), np.float32), len(ids))
        return states

    path = folder / record.tokenizer
    return Embedder(record, Tokenizer(path.read_text("utf-8-sig", "replace"), str(path)), states_of)


class EmbeddingTask(Task):
    name, noun, form = "embedding", "an embedding model", "encoder"
    run_options = frozenset({"output", "truncate", "prompt_name"})

    def load(self, bundle: Bundle, threads: int, options: LoadOptions) -> Embedder:
        self.refuse_options(options)
        assert bundle.manifest.embedding is not None
        embedder = open_embedder(
            bundle.folder, bundle.manifest.parts[0], bundle.manifest.embedding, threads
        )
        embedder._lock.watch(bundle)
        return embedder


TASK = EmbeddingTask()
