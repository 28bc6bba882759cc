"""The interface between generation and whatever computes logits."""

from threading import Event
from typing import Protocol

from edgekit._arrays import Array


class Decoder(Protocol):
    """A language model with its KV cache. It owns chunking, and knows nothing of sampling."""

    @property
    def length(self) -> int:
        """Tokens in the cache."""

    @property
    def capacity(self) -> int:
        """Tokens that the cache can hold."""

    def extend(self, inputs: Array, *, logits: int = 1, cancel: Event | None = None) -> Array:
        """Append token ids ``[n]`` or embeddings ``[n, hidden]``.

        Returns float32 ``[logits, vocab]`` for the last ``logits`` of them. Raises
        ``Cancelled`` between chunks. After any exception, ``length`` is unchanged.
        """

    def truncate(self, length: int) -> None:
        """Forget all but the first ``length`` tokens."""
