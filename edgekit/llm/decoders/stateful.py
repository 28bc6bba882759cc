"""A decoder whose runtime holds the KV cache. Each chunk says at which slot it goes in."""

import numpy as np

from edgekit.bundle.folder import CompiledDecoder
from edgekit.common.arrays import Array
from edgekit.engines.engine import Engine, StockDecoder, open_engine
from edgekit.llm.decoders.chunked import ChunkedDecoder


def open_stateful(model: CompiledDecoder, *, threads: int, capacity: int) -> "StatefulDecoder":
    text = model.text
    part = model.part_for("decode").with_settings(context=str(capacity), chunk=str(text.chunk))
    engine = open_engine(model.folder, part, threads=threads)
    return StatefulDecoder(engine, text.vocab_size, text.chunk, capacity)


class StatefulDecoder(ChunkedDecoder):
    def __init__(self, engine: Engine, vocab_size: int, chunk: int, capacity: int) -> None:
        super().__init__(vocab_size, chunk, capacity)
        self._graph, self.processor = engine, engine.processor

    @staticmethod
    def of(engine: StockDecoder) -> "StatefulDecoder":
        return StatefulDecoder(engine, engine.vocab_size, engine.chunk, engine.context)

    def compute_chunk(self, inputs: Array, first_slot: int, logits: Array) -> None:
        count, rows = len(inputs), max(len(logits), 1)  # No runtime takes an empty shape.
        role, dtype = ("token_ids", np.int32) if inputs.ndim == 1 else ("embeddings", np.float32)
        given = {
            role: inputs.astype(dtype),
            "first_slot": np.array([first_slot], np.int32),
            "logit_rows": np.arange(count - rows, count, dtype=np.int32),
        }
        logits[...] = self._graph.compute(given)["logits"][: len(logits)]
