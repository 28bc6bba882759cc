"""Per-layer embeddings: each layer looks the token up in a narrow table of its own."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from edgekit_zoo.blocks.block import Block, Read, Shape
from edgekit_zoo.blocks.linear import Linear
from edgekit_zoo.blocks.norms import RmsNorm
from edgekit_zoo.blocks.ops import Activation, Feature, SharingOps, T
from edgekit_zoo.blocks.residual import Layer

#: The names of the shared values.
IDS, EMBEDDINGS = "ids", "embeddings"


@dataclass(frozen=True)
class PerLayerEmbedding(Block):
    """The stream gates the sum of the table's row and a projection of the token's embedding."""

    table: Linear
    projection: Linear
    projection_norm: RmsNorm
    gate: Linear
    activation: Activation
    writer: Linear
    post_norm: RmsNorm

    def __call__(self, ops: SharingOps[T], x: T) -> T:
        projected = self.projection_norm(ops, self.projection(ops, ops.shared[EMBEDDINGS]))
        token = ops.add(projected, ops.look_up(ops.shared[IDS], self.table))
        gated = ops.multiply(ops.activate(self.gate(ops, x), self.activation), token)
        return ops.add(x, self.post_norm(ops, self.writer(ops, gated)))

    @property
    def needs(self) -> Set[Feature]:
        return {"values that layers share"}


@dataclass(frozen=True)
class ScaledLayer(Layer):
    """A layer that may add its own embedding, and then scales the stream by a learnt factor."""

    embedding: PerLayerEmbedding | None = None
    #: The first layer's input is the tokens' embeddings.
    is_first: bool = False
    factor_tensor: str = field(kw_only=True)
    factor: float = 1.0

    def __call__(self, ops: Any, x: Any) -> Any:
        if self.embedding and self.is_first:
            ops.shared[EMBEDDINGS] = x
        x = super().__call__(ops, x)
        return ops.scale(self.embedding(ops, x) if self.embedding else x, self.factor)

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        return chain(super().tensors(), [(self.factor_tensor, (1,))])

    def loaded(self, read: Read) -> "ScaledLayer":
        return replace(super().loaded(read), factor=float(read(self.factor_tensor)[0]))
