"""The interface of a decoder, and what all share: chunking, and counting the cached tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from threading import Event
from typing import Protocol

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import Cancelled, ContextOverflowError
from edgekit.llm.decoders.kv_entries import Evict

#: A chunk's inputs, its first cache slot, and the rows of the result that it fills.
Piece = tuple[Array, int, Array]


@dataclass(frozen=True)
class Saved:
    """A copy of what a decoder holds of a sequence."""

    data: Array  # Bytes.
    #: The bytes of a recurrent state's earlier copies, by the tokens that they had seen.
    snapshots: Mapping[int, Array] = field(default_factory=dict)
    #: What ``resumes_at`` will say once the copy is restored.
    resumes_at: Callable[[int], int] = lambda length: length

    @property
    def size_bytes(self) -> int:
        return self.data.size + sum(copy.size for copy in self.snapshots.values())


class ChunkedDecoder(ABC):
    #: Where decoding really runs.
    processor: str
    #: On edgekit's own engine, the instruction set in use. No bit of the logits depends on it, on
    #: the threads, or on how tokens are grouped into calls.
    kernels: str | None = None
    #: It works on several chunks at the same time.
    overlaps_chunks = False
    evicted = 0

    def __init__(self, vocab_size: int, chunk: int, capacity: int) -> None:
        self.vocab_size, self.capacity = vocab_size, capacity
        self.length = 0
        #: The most tokens that it computes at once.
        self.chunk = chunk

    @property
    def room(self) -> int:
        return self.capacity - self.length

    def evictor(self) -> Evict | None:
        """Returns the way to evict, if the cache's entries can be moved. Ask before any token."""
        return None

    def states(self) -> list[Array]:
        """Returns the arrays that hold its recurrent states."""
        return []

    def resumes_at(self, length: int) -> int:
        return length

    def snapshots_after(self, lengths: Iterable[int]) -> dict[int, Array]:
        """Returns the bytes of its recurrent states after each of these numbers of tokens."""
        return {}

    def saved_bytes(self, tokens: int) -> int:
        """Returns the size of the data that ``save`` gives, or 0 if its runtime hides that."""
        return 0

    def save(self) -> Saved:
        raise NotImplementedError

    def restore(self, keys: Sequence[int], saved: Saved) -> None:
        """Replaces its sequence. If it raises, nothing has changed."""
        raise NotImplementedError

    def extend(self, inputs: Array, *, logits: int = 1, cancel: Event | None = None) -> Array:
        count = len(inputs)
        if not 0 <= logits <= count:
            raise ValueError(f"{count} inputs cannot give {logits} rows of logits")
        if self.length + count > self.capacity:
            raise ContextOverflowError(self.length + count, self.capacity)
        result = np.empty((logits, self.vocab_size), np.float32)
        first_wanted, pieces = count - logits, []
        for start in range(0, count, self.chunk):
            end = min(start + self.chunk, count)
            rows = result[max(start - first_wanted, 0) : max(end - first_wanted, 0)]
            pieces.append((inputs[start:end], self.length + start, rows))
        self.compute(pieces, cancel)
        # Slots past the length are never read, so a failure above leaves the cache as it was.
        self.length += count
        return result

    def truncate(self, length: int) -> None:
        if not 0 <= length <= self.length:
            raise ValueError(f"cannot truncate {self.length} tokens to {length}")
        self.length = length

    def compute(self, pieces: Sequence[Piece], cancel: Event | None) -> None:
        for piece in pieces:
            if cancel is not None and cancel.is_set():
                raise Cancelled
            self.compute_chunk(*piece)

    @abstractmethod
    def compute_chunk(self, inputs: Array, first_slot: int, logits: Array) -> None:
        """Puts one chunk into the cache, and fills ``logits`` for its last tokens."""


def runs_of(inputs: list[Array]) -> list[Array]:
    """Joins the inputs of single slots into runs of token ids and runs of embeddings."""
    return [np.array(list(run)) for _, run in groupby(inputs, np.ndim)]


class Decoder(Protocol):
    """A language model with its KV cache. It owns chunking, and knows nothing of sampling."""

    @property
    def length(self) -> int:
        """How many tokens the sequence has so far."""

    @property
    def capacity(self) -> int:
        """The longest sequence that it takes."""

    @property
    def room(self) -> int:
        """How many tokens can be added and then taken back, with nothing lost."""

    @property
    def evicted(self) -> int:
        """How many tokens of the sequence the cache no longer holds."""

    def extend(self, inputs: Array, *, logits: int = 1, cancel: Event | None = None) -> Array:
        """Appends token ids ``[n]`` or embeddings ``[n, hidden]``.

        Returns float32 ``[logits, vocab]`` for the last ``logits`` of them. Raises
        ``Cancelled`` between chunks. After any exception, it is truncated to what it was.
        """

    def resumes_at(self, length: int) -> int:
        """Returns how many of the first ``length`` tokens going back there would not compute."""

    def truncate(self, length: int) -> None:
        """Forgets all but the first ``length`` tokens. One that evicts may forget those too."""
