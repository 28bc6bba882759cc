"""A language model with its float32 weights, which are read one block at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar, cast

from edgekit.common.progress import track
from edgekit_zoo.blocks import Block, Connector, Embedding, Head, Layer
from edgekit_zoo.checkpoints.weights import Weights
from edgekit_zoo.language_model import LanguageModel

#: Rewrites an embedding, a layer, a head or a picture encoder's connector, once it is loaded.
Pass = Callable[[Block], Block]
_Block = TypeVar("_Block", bound=Block)


@dataclass(frozen=True)
class FloatDecoder:
    spec: LanguageModel
    weights: Weights
    passes: Sequence[Pass] = ()

    def load(self, block: _Block) -> _Block:
        loaded: Any = block.loaded(self.weights.read)
        return cast(_Block, reduce(lambda block, rewrite: rewrite(block), self.passes, loaded))

    def embedding(self) -> Embedding:
        return self.load(self.spec.embedding)

    def layers(self, stage: str) -> Iterator[Layer]:
        """Progress through them is reported under the name ``stage``."""
        return map(self.load, track(self.spec.layers, stage))

    def body(self, stage: str) -> Iterator[Block]:
        """Yields the embedding, and then the layers."""
        yield self.embedding()
        yield from self.layers(stage)

    def head(self) -> Head:
        return self.load(self.spec.head)

    def encoder_blocks(self, stage: str) -> Iterator[Block]:
        """Only the connector writes to the decoder's residual stream, so passes skip the rest."""
        assert self.spec.encoder is not None
        for block in track(list(self.spec.encoder.blocks()), stage):
            is_connector = isinstance(block, Connector)
            yield self.load(block) if is_connector else block.loaded(self.weights.read)
