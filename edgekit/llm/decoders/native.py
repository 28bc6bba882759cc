"""A decoder on edgekit's own CPU engine."""

from collections.abc import Sequence
from functools import partial

from edgekit.bundle.folder import CompiledDecoder
from edgekit.common.arrays import Array
from edgekit.engines.native import open_program
from edgekit.llm.decoders.chunked import ChunkedDecoder, Saved
from edgekit.llm.decoders.kv_entries import Evict, ropes_of_layers


class NativeDecoder(ChunkedDecoder):
    processor = "cpu"

    def __init__(self, model: CompiledDecoder, *, threads: int, capacity: int) -> None:
        super().__init__(model.text.vocab_size, model.text.chunk, capacity)
        self._text, self._part = model.text, model.part_for("decode")
        self._program = open_program(model.folder, self._part, threads=threads, capacity=capacity)
        self.kernels = self._program.kernels

    def evictor(self) -> Evict:
        self._program.keep_all()
        ropes = ropes_of_layers(self._text)
        frequencies = [rope.frequencies_for(self.capacity) if rope else [] for rope in ropes]
        return lambda kept: self._program.evict(frequencies, *kept)

    def states(self) -> list[Array]:
        return [self._program.state()]

    def resumes_at(self, length: int) -> int:
        return _resumed(self._program.earliest_slot(), length)

    def saved_bytes(self, tokens: int) -> int:
        return self._program.saved_bytes(tokens)

    def save(self) -> Saved:
        data = self._program.save(self.length)
        return Saved(data, resumes_at=partial(_resumed, self._program.earliest_slot()))

    def restore(self, keys: Sequence[int], saved: Saved) -> None:
        self._program.restore(len(keys), saved.data)
        self.length = len(keys)

    def compute_chunk(self, inputs: Array, first_slot: int, logits: Array) -> None:
        self._program.run(inputs, logits, len(inputs), first_slot)


def _resumed(earliest_slot: int, length: int) -> int:
    """Window layers that have lost what a token would see are filled again from the start."""
    return length if length >= earliest_slot else 0
