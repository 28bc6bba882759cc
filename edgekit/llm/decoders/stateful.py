"""A decoder whose runtime holds the KV cache. Each chunk says at which slot it goes in."""

import numpy as np

from edgekit.bundle.folder import CompiledDecoder
from edgekit.common.arrays import Array
from edgekit.engines.engine import open_engine
from edgekit.llm.decoders.chunked import ChunkedDecoder


class StatefulDecoder(ChunkedDecoder):
    def __init__(self, model: CompiledDecoder, *, threads: int, capacity: int) -> None:
        super().__init__(model, capacity)
        part = self._part.with_settings(context=str(capacity), chunk=str(model.text.chunk))
        self._graph = open_engine(model.folder, part, threads=threads)
        self.processor = self._graph.processor

    def compute_chunk(self, inputs: Array, first_slot: int, logits: Array) -> None:
        count, rows = len(inputs), max(len(logits), 1)  # No runtime takes an empty shape.
        role, dtype = ("token_ids", np.int32) if inputs.ndim == 1 else ("embeddings", np.float32)
        given = {
            role: inputs.astype(dtype),
            "first_slot": np.array([first_slot], np.int32),
            "logit_rows": np.arange(count - rows, count, dtype=np.int32),
        }
        logits[...] = self._graph.compute(given)["logits"][: len(logits)]
