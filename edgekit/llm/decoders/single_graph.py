"""A decoder that is one graph, with its KV cache updated in place."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from edgekit.bundle.folder import CompiledDecoder
from edgekit.common.arrays import Array
from edgekit.engines.engine import open_binding_engine
from edgekit.errors import BundleError, InputError
from edgekit.llm.decoders.arrays import Chunk, by_name, lasting_arrays
from edgekit.llm.decoders.chunked import ChunkedDecoder, Saved
from edgekit.llm.decoders.kv_entries import Evict, KvEntries


class GraphDecoder(ChunkedDecoder):
    def __init__(self, model: CompiledDecoder, *, threads: int, capacity: int) -> None:
        super().__init__(model.text.vocab_size, model.text.chunk, capacity)
        self._text, self._part = model.text, model.part_for("decode")
        part = self._part
        self._graph = open_binding_engine(model.folder, part, threads=threads)
        self.processor = self._graph.processor
        kv = model.text.kv_cache
        self.chunk = self._graph.safe_chunk(self.chunk, kv.head_dim, kv.dtype)
        self._lasting = lasting = lasting_arrays(model.text, capacity)
        self._use(Chunk(model.text, (1,), 1))
        taken, given = ({(p.role, p.index) for p in side} for side in (part.inputs, part.outputs))
        written = {key for key in lasting if not key[0].startswith("rope_")} | {("logits", 0)}
        read = (lasting.keys() | self._chunk.arrays.keys()) - {("logits", 0)}
        if missing := (read - taken) | (written - given):
            raise BundleError(f"Part {part.name} has no port for {min(missing)}.")
        inputs, outputs = by_name(part.inputs, lasting), by_name(part.outputs, lasting)
        self._graph.pin(inputs, outputs)

    def evictor(self) -> Evict | None:
        if self._part.processor == "gpu":
            return None
        arrays, numbers = self._lasting, range(len(self._text.kv_cache.shapes))
        layers = [(arrays["keys", n][0], arrays["values", n][0]) for n in numbers]
        return KvEntries(self._text, self.capacity, layers).evict

    def states(self) -> list[Array]:
        return [array for (role, _), array in self._lasting.items() if role == "state"]

    def saved_bytes(self, tokens: int) -> int:
        is_here = self._part.processor != "gpu"
        return sum(array.nbytes for array in self._held(tokens)) if is_here else 0

    def save(self) -> Saved:
        return Saved(np.concatenate([a.ravel().view(np.uint8) for a in self._held(self.length)]))

    def restore(self, keys: Sequence[int], saved: Saved) -> None:
        frequencies, *arrays = self._held(len(keys))
        ends = list(accumulate(array.nbytes for array in (frequencies, *arrays)))
        given, *pieces = np.split(saved.data, ends[:-1])
        if given.tobytes() != frequencies.tobytes():
            raise InputError(
                "The state was saved with a context in which LongRoPE has its other factors."
            )
        for array, piece in zip(arrays, pieces, strict=True):
            array[...] = piece.view(array.dtype).reshape(array.shape)
        self.length = len(keys)

    def _held(self, tokens: int) -> list[Array]:
        """Returns the ropes' frequencies, and views of what it holds of the first tokens."""
        frequencies = [f for rope in self._text.ropes for f in rope.frequencies_for(self.capacity)]
        caches = [
            a[:, :, :tokens] for (role, _), a in self._lasting.items() if role in ("keys", "values")
        ]
        return [np.array(frequencies, np.float32), *self.states(), *caches]

    def compute_chunk(self, inputs: Array, first_slot: int, logits: Array) -> None:
        rows = len(logits)
        if self._part.processor == "gpu":  # It takes no empty tensor.
            rows = max(rows, 1)
        # Decode refills the same arrays, which then need no binding again.
        if self._chunk.shape != (inputs.shape, rows):
            self._use(Chunk(self._text, inputs.shape, rows))
        self._chunk.fill(inputs, first_slot)
        self._graph.run(self._inputs, self._outputs)
        logits[...] = self._chunk.logits[: len(logits)]

    def _use(self, chunk: Chunk) -> None:
        self._chunk = chunk
        self._inputs = by_name(self._part.inputs, chunk.arrays)
        self._outputs = by_name(self._part.outputs, chunk.arrays)
