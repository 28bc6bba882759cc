"""A decoder whose runtime holds the KV cache. Each chunk says at which slot it goes in."""

from collections.abc import Callable, Sequence

import numpy as np

from edgekit.bundle.folder import CompiledDecoder
from edgekit.common.arrays import Array
from edgekit.engines.engine import Engine, open_engine
from edgekit.errors import InputError


def open_stateful(model: CompiledDecoder, *, threads: int, capacity: int) -> "StatefulDecoder":
    chunk = model.text.chunk
    part = model.part_for("decode").with_settings(context=str(capacity), chunk=str(chunk))

    def opened() -> Engine:
        return open_engine(model.folder, part, threads=threads)

    return StatefulDecoder(opened(), chunk, opened)


class StatefulDecoder:
    caches: Sequence[Array] = ()
    states: Sequence[Array] = ()

    def __init__(
        self, engine: Engine, chunk: int, open_again: Callable[[], Engine] | None = None
    ) -> None:
        self._graph, self._open_again = engine, open_again
        self.chunk, self.processor = chunk, engine.processor

    def compute(
        self, inputs: Array, first_slot: int, output: Array, is_cancelled: Callable[[], bool]
    ) -> None:
        count, rows = len(inputs), max(len(output), 1)  # No runtime takes an empty shape.
        given = {
            "token_ids" if inputs.ndim == 1 else "embeddings": inputs.copy(),
            "first_slot": np.array([first_slot], np.int32),
            "logit_rows": np.arange(count - rows, count, dtype=np.int32),
        }
        logits = self._graph.compute(given)["logits"]
        if len(output):
            output[...] = logits

    def another(self) -> "StatefulDecoder":
        """Such a runtime has one cache, so a clone loads it again."""
        if self._open_again is None:
            raise InputError("Only a bundle's model can be cloned.")
        return StatefulDecoder(self._open_again(), self.chunk, self._open_again)
