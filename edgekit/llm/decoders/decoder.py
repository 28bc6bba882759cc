"""The interface between generation and whatever computes logits."""

from threading import Event
from typing import Protocol

from edgekit.common.arrays import Array


class Decoder(Protocol):
    """A language model with its KV cache. It owns chunking, and knows nothing of sampling."""

    @property
    def length(self) -> int:
        """Tokens of the sequence so far."""

    @property
    def capacity(self) -> int:
        """The longest sequence that it takes."""

    @property
    def room(self) -> int:
        """Tokens that can be added and then taken back, with nothing lost."""

    @property
    def evicted(self) -> int:
        """Tokens of the sequence that the cache no longer holds."""

    def extend(self, inputs: Array, *, logits: int = 1, cancel: Event | None = None) -> Array:
        """Append token ids ``[n]`` or embeddings ``[n, hidden]``.

        Returns float32 ``[logits, vocab]`` for the last ``logits`` of them. Raises
        ``Cancelled`` between chunks. After any exception, it is truncated to what it was.
        """

    def truncate(self, length: int) -> None:
        """Forget all but the first ``length`` tokens. One that evicts may forget those too."""
