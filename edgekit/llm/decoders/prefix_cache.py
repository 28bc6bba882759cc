"""Reuse of the KV cache between requests that begin alike."""

from collections.abc import Callable
from itertools import groupby
from threading import Event

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import Cancelled, InputError
from edgekit.llm.decoders.chunked import ChunkedDecoder, Decoder, Saved


class PrefixCache:
    """Remembers what is in a decoder's cache, and computes only the rest of a sequence.

    A sequence is token ids. A run of one negative key stands for embeddings that depend on
    nothing but that key, such as those of a picture's tile.
    """

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._cached: list[int] = []

    def logits(
        self,
        keys: list[int],
        *,
        rows: int = 1,
        cancel: Event | None = None,
        embed: Callable[[int], Array] | None = None,
    ) -> Array:
        """Returns the logits after each of the last ``rows`` of ``keys``."""
        decoder = self._decoder
        self.truncate(min(self.shared_length(keys), len(keys) - rows))
        results = []
        for key, group in groupby(keys[decoder.length :], lambda key: min(key, 0)):
            run = list(group)
            if cancel is not None and cancel.is_set():
                raise Cancelled
            inputs = embed(key)[-len(run) :] if embed and key < 0 else np.array(run, np.int64)
            after = len(keys) - len(self._cached) - len(run)
            wanted = min(max(rows - after, 0), len(run))
            results.append(decoder.extend(inputs, logits=wanted, cancel=cancel))
            self._cached += run
        return results[0] if len(results) == 1 else np.concatenate(results)

    def truncate(self, length: int) -> None:
        """Forgets all but the first ``length`` keys, or more if the decoder must."""
        self._decoder.truncate(min(length, len(self._cached), self._decoder.length))
        del self._cached[self._decoder.length :]

    def room_after(self, keys: list[int]) -> int:
        """Returns how many tokens could follow ``keys`` and be taken back. Below 0 in prefill."""
        decoding = self.shared_length(keys) >= len(keys) - 1 <= self._decoder.length
        return self._decoder.room + self._decoder.length - len(keys) if decoding else -1

    @property
    def keys(self) -> list[int]:
        """The sequence that the decoder holds."""
        return self._cached[: self._decoder.length]

    @property
    def saver(self) -> ChunkedDecoder:
        """The decoder, if what it holds can be copied."""
        if not isinstance(self._decoder, ChunkedDecoder):
            raise InputError("A state cannot be saved or loaded with `kv_budget=`, which evicts.")
        if not self._decoder.saved_bytes(1):
            raise InputError(
                "This bundle's runtime hides its KV cache, so its state cannot be saved or loaded. "
                "That of cpu, onnx, npu and qnn can."
            )
        return self._decoder

    def save(self) -> Saved:
        self._decoder.truncate(len(self.keys))
        return self.saver.save()

    def restore(self, keys: list[int], saved: Saved) -> None:
        self.saver.restore(keys, saved)
        self._cached = list(keys)

    def clear(self) -> None:
        self.truncate(0)

    def shared_length(self, keys: list[int]) -> int:
        # A step of decoding only adds keys. Comparing in place spares it a copy of all the others.
        known = len(self._cached)
        self._cached += keys[known:]
        only_adds = self._cached == keys
        del self._cached[known:]
        return known if only_adds else shared_length(keys, self._cached)


def shared_length(keys: list[int], earlier: list[int]) -> int:
    if keys[: len(earlier)] == earlier:
        return len(earlier)
    pairs = enumerate(zip(keys, earlier, strict=False))
    return next((index for index, (new, old) in pairs if new != old), len(keys))
