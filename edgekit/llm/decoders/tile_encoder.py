"""The vision encoder and the connector: a tile in, embeddings for the decoder out."""

from collections.abc import Callable, Sequence

from edgekit.bundle.folder import CompiledDecoder
from edgekit.common.arrays import Array
from edgekit.engines.engine import open_engine


class TileEncoder:
    chunk = 1
    caches: Sequence[Array] = ()
    states: Sequence[Array] = ()

    def __init__(self, model: CompiledDecoder, *, threads: int) -> None:
        self._part = model.part_for("encode_tile")
        self._graph = open_engine(model.folder, self._part, threads=threads)
        self.processor = self._graph.processor

    def compute(
        self, inputs: Array, first_slot: int, output: Array, is_cancelled: Callable[[], bool]
    ) -> None:
        taken, given = self._part.inputs[0], self._part.outputs[0]
        pixels = inputs.reshape([int(size) for size in taken.shape])
        output[...] = self._graph.compute({taken.name: pixels})[given.name].reshape(output.shape)

    def another(self) -> "TileEncoder":
        return self
