"""A decoder whose runtime holds the KV cache. Each chunk says at which slot it goes in."""

from collections.abc import Sequence
from threading import Event

import numpy as np

from edgekit.bundle.folder import CompiledDecoder
from edgekit.engines.engine import open_engine
from edgekit.errors import Cancelled
from edgekit.llm.decoders.chunked import ChunkedDecoder, Piece


class StatefulDecoder(ChunkedDecoder):
    def __init__(self, model: CompiledDecoder, *, threads: int, capacity: int) -> None:
        super().__init__(model, capacity)
        sizes = {"context": str(capacity), "chunk": str(model.text.chunk)}
        part = self._part.model_copy(update={"settings": self._part.settings | sizes})
        self._graph = open_engine(model.folder, part, threads=threads)
        self.processor = self._graph.processor

    def _compute(self, pieces: Sequence[Piece], cancel: Event | None) -> None:
        for inputs, first_slot, logits in pieces:
            if cancel is not None and cancel.is_set():
                raise Cancelled
            count, rows = len(inputs), max(len(logits), 1)  # No runtime takes an empty shape.
            role, dtype = (
                ("token_ids", np.int32) if inputs.ndim == 1 else ("embeddings", np.float32)
            )
            given = {
                role: inputs.astype(dtype),
                "first_slot": np.array([first_slot], np.int32),
                "logit_rows": np.arange(count - rows, count, dtype=np.int32),
            }
            logits[...] = self._graph.compute(given)["logits"][: len(logits)]
