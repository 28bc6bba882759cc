"""A decoder that is one graph, with its KV cache updated in place."""

from collections.abc import Sequence
from threading import Event

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.folder import Runnable
from edgekit._bundle.manifest import Part
from edgekit._engines.graph import open_graph
from edgekit._errors import BundleError, Cancelled, ContextOverflowError
from edgekit._text.decoder_state import Chunk, by_name, lasting_arrays

#: A chunk's inputs, its first cache slot, and the rows of the result that it fills.
Piece = tuple[Array, int, Array]


class GraphDecoder:
    def __init__(self, model: Runnable, *, threads: int, capacity: int) -> None:
        self._text = model.text
        self.capacity = capacity
        self.length = 0
        self._part = part = decode_part(model)
        self._graph = open_graph(model.folder, part, threads=threads)
        self._lasting = lasting = lasting_arrays(model.text, capacity)
        self._use(Chunk(model.text, (1,), 1))
        taken, given = ({(p.role, p.index) for p in side} for side in (part.inputs, part.outputs))
        written = {key for key in lasting if key[0] in ("keys", "values")} | {("logits", 0)}
        read = (lasting.keys() | self._chunk.arrays.keys()) - {("logits", 0)}
        if missing := (read - taken) | (written - given):
            raise BundleError(f"Part {part.name} has no port for {min(missing)}.")
        inputs, outputs = by_name(part.inputs, lasting), by_name(part.outputs, lasting)
        self._graph.pin(inputs, outputs)

    def extend(self, inputs: Array, *, logits: int = 1, cancel: Event | None = None) -> Array:
        count = len(inputs)
        if not 0 <= logits <= count:
            raise ValueError(f"{count} inputs cannot give {logits} rows of logits")
        if self.length + count > self.capacity:
            raise ContextOverflowError(self.length + count, self.capacity)
        result = np.empty((logits, self._text.vocab_size), np.float32)
        first_wanted, pieces = count - logits, []
        for start in range(0, count, self._text.chunk):
            end = min(start + self._text.chunk, count)
            rows = result[max(start - first_wanted, 0) : max(end - first_wanted, 0)]
            pieces.append((inputs[start:end], self.length + start, rows))
        self._compute(pieces, cancel)
        # Slots past the length are never read, so a failure above leaves the cache as it was.
        self.length += count
        return result

    def truncate(self, length: int) -> None:
        if not 0 <= length <= self.length:
            raise ValueError(f"cannot truncate {self.length} tokens to {length}")
        self.length = length

    def _compute(self, pieces: Sequence[Piece], cancel: Event | None) -> None:
        for inputs, first_slot, logits in pieces:
            if cancel is not None and cancel.is_set():
                raise Cancelled
            # Decode refills the same arrays, which then need no binding again.
            if self._chunk.shape != (inputs.shape, len(logits)):
                self._use(Chunk(self._text, inputs.shape, len(logits)))
            self._chunk.fill(inputs, first_slot)
            self._graph.run(self._inputs, self._outputs)
            logits[...] = self._chunk.logits

    def _use(self, chunk: Chunk) -> None:
        self._chunk = chunk
        self._inputs = by_name(self._part.inputs, chunk.arrays)
        self._outputs = by_name(self._part.outputs, chunk.arrays)


def decode_part(model: Runnable) -> Part:
    steps = model.plans.get("decode", [])
    if len(steps) != 1:
        raise BundleError(f"The decode plan of {model.folder} must have one step.")
    return next(part for part in model.parts if part.name == steps[0].part)
