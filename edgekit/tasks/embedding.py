"""The task ``embedding``: a text in, one vector out."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from edgekit.bundle.embedding import EmbeddingRecord
from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import Part
from edgekit.bundle.watching import ModelLock
from edgekit.common.arrays import Array
from edgekit.engines.native import open_program
from edgekit.errors import InputError
from edgekit.llm.options import LoadOptions
from edgekit.llm.prompts.tokenizer import Tokenizer
from edgekit.tasks import Bar, Task

#: No more of a text is tokenized than this for each token that fits.
_MOST_CHARACTERS_PER_TOKEN = 128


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
        truncate: bool = False,
    ) -> Array:
        """Returns float32 ``[len(texts), size]``, or for one string its vector.

        A text past ``max_tokens`` is refused, unless ``truncate`` keeps its start.
        """
        if isinstance(texts, str):
            [vector] = self.embed(
                [texts], prompt_name=prompt_name, prompt=prompt, truncate=truncate
            )
            return np.asarray(vector)
        prompt = self._prompt(prompt_name, prompt)
        return self._vectors(self._token_ids(texts, prompt, truncate), prompt)

    def _prompt(self, name: str | None, text: str | None) -> str:
        if name is not None and text is not None:
            raise InputError("Give `prompt_name=` or `prompt=`, not both.")
        if text is not None or (name := name or self._record.default_prompt) is None:
            return text or ""
        if name not in self.prompts:
            known = ", ".join(self.prompts) or "none, so give its text as `prompt=`"
            raise InputError(f"This model has no prompt named {name[:80]!r}. It has {known}.")
        return self.prompts[name]

    def _token_ids(self, texts: Iterable[str], prompt: str, truncate: bool) -> list[list[int]]:
        most, found = self.max_tokens, []
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise InputError(
                    f"The text at index {index} is {type(text).__name__}, not a string."
                )
            start = text[: _MOST_CHARACTERS_PER_TOKEN * most]
            ids = self._encoded(prompt + start)
            if not truncate and (len(ids) > most or len(start) < len(text)):
                raise InputError(
                    f"The text at index {index} is over this model's {most} tokens. "
                    "Cut it into passages, or pass `truncate=True` to embed only its start."
                )
            found.append(
                ids if len(ids) <= most else ids[: most - self._ends] + ids[len(ids) - self._ends :]
            )
        return found

    def _encoded(self, text: str) -> list[int]:
        cased = text.lower() if self._record.lowers_case else text
        return self._tokenizer.encode(cased, add_special_tokens=True)

    def _vectors(self, texts: list[list[int]], prompt: str) -> Array:
        record = self._record
        skipped = (
            len(self._encoded(prompt)) - self._ends if prompt and not record.pools_prompt else 0
        )
        vectors = np.zeros((len(texts), record.size), np.float32)
        for vector, ids in zip(vectors, texts, strict=True):
            with self._lock:
                states = self._states_of(np.array(ids))[min(skipped, len(ids) - 1) :]
            if record.pooling == "cls":
                vector[:] = states[0]
            else:
                vector[:] = states.max(axis=0) if record.pooling == "max" else states.mean(axis=0)
        return of_unit_length(vectors) if record.normalises else vectors


def of_unit_length(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))


def open_embedder(folder: Path, part: Part, record: EmbeddingRecord, threads: int) -> Embedder:
    program = open_program(folder, part, threads=threads, capacity=record.max_tokens)

    def states_of(ids: Array) -> Array:
        program.run(ids, states := np.empty((len(ids), record.size), np.float32), len(ids))
        return states

    path = folder / record.tokenizer
    return Embedder(record, Tokenizer(path.read_text("utf-8-sig", "replace"), str(path)), states_of)


class EmbeddingTask(Task):
    name, noun, form = "embedding", "an embedding model", "encoder"
    run_options = frozenset({"output", "truncate", "prompt_name"})
    bars: Mapping[str, Bar] = {
        "f32": Bar(min_agreement=0.99, max_error=0.001),
        "w8": Bar(min_agreement=0.85, max_error=0.14),
    }

    def load(self, bundle: Bundle, threads: int, options: LoadOptions) -> Embedder:
        self.refuse_options(options)
        assert bundle.manifest.embedding is not None
        embedder = open_embedder(
            bundle.folder, bundle.manifest.parts[0], bundle.manifest.embedding, threads
        )
        embedder._lock.watch(bundle)
        return embedder


TASK = EmbeddingTask()
