"""A decoder on edgekit's own CPU engine."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from edgekit.bundle.folder import CompiledDecoder
from edgekit.common.arrays import Array
from edgekit.engines.native import open_program
from edgekit.errors import BundleError
from edgekit.llm.decoders.chunked import ChunkedDecoder
from edgekit.llm.decoders.kv_entries import KvEntries

#: The cache's layout, which native/c/attention.c describes, is in these units.
SEGMENT, LANES = 128, 16


class NativeDecoder(ChunkedDecoder):
    processor = "cpu"

    def __init__(self, model: CompiledDecoder, *, threads: int, capacity: int) -> None:
        super().__init__(model, capacity)
        self._program = open_program(model.folder, self._part, threads=threads, capacity=capacity)
        self.kernels, kv = self._program.kernels, model.text.kv_cache
        segments, lines = -(-capacity // SEGMENT), -(-kv.head_dim // LANES)
        shape = segments, kv.layers, kv.heads, 2, lines, SEGMENT, LANES
        try:
            self._cache = self._program.cache().view(kv.dtype).reshape(shape)
        except ValueError as error:
            raise BundleError(f"{model.folder} has another KV cache than it declares.") from error

    def entries(self) -> KvEntries:
        return KvEntries(self._text, self.capacity, self._edited_layer)

    def states(self) -> list[Array]:
        return [self._program.state()]

    def compute_chunk(self, inputs: Array, first_slot: int, logits: Array) -> None:
        self._program.run(inputs, logits, len(inputs), first_slot)

    @contextmanager
    def _edited_layer(self, layer: int) -> Iterator[tuple[Array, Array]]:
        segments, _, heads, _, lines = self._cache.shape[:5]
        keys, values = self._cache[:, layer, :, 0], self._cache[:, layer, :, 1]
        keys = keys.reshape(segments, heads, SEGMENT // LANES, lines * LANES, LANES)
        views = keys.transpose(1, 0, 2, 4, 3), values.transpose(1, 0, 3, 2, 4)
        copies = [np.array(view, order="C").reshape(heads, -1, lines * LANES) for view in views]
        used = np.s_[:, : self.capacity, : self._text.kv_cache.head_dim]
        yield copies[0][used], copies[1][used]
        for view, copy in zip(views, copies, strict=True):
            view[...] = copy.reshape(view.shape)
