"""A language model as blocks. Architectures write it, and everything else only reads it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from edgekit.bundle.text import Rope
from edgekit_zoo.blocks.attention import Attention
from edgekit_zoo.blocks.block import Block, KvCache, RecurrentState, Shape
from edgekit_zoo.blocks.linear import Linear
from edgekit_zoo.blocks.norms import RmsNorm
from edgekit_zoo.blocks.ops import Feature
from edgekit_zoo.blocks.per_layer import PerLayerEmbedding
from edgekit_zoo.blocks.residual import Layer
from edgekit_zoo.blocks.siglip import Siglip
from edgekit_zoo.blocks.vocabulary import Embedding, Head

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"

_Found = TypeVar("_Found", bound=Block)


@dataclass(frozen=True)
class LanguageModel:
    architecture: str
    vocab_size: int
    max_context: int
    layers: tuple[Layer, ...]
    final_norm: RmsNorm
    #: Whether the head multiplies by the embedding's table.
    tied: bool
    embedding_scale: float = 1.0
    logit_softcap: float | None = None
    encoder: Siglip | None = None
    #: The token whose places in a prompt the encoder's embeddings take.
    image_token_id: int | None = None
    #: Modules that a checkpoint may hold, and that nothing reads.
    idle_modules: frozenset[str] = frozenset()

    @property
    def hidden_size(self) -> int:
        return self.final_norm.size

    @property
    def embedding(self) -> Embedding:
        """A tied table is stored once, under the head's name."""
        table = self._table("head" if self.tied else "embedding", EMBEDDING)
        return Embedding(table, self.embedding_scale, any(self.find(PerLayerEmbedding)))

    @property
    def head(self) -> Head:
        table = self._table("head", EMBEDDING if self.tied else HEAD)
        return Head(self.final_norm, table, self.logit_softcap)

    @cached_property
    def attentions(self) -> list[Attention]:
        """The attention blocks that have a KV cache of their own, in order."""
        return [block for block in self.find(Attention) if block.state]

    @cached_property
    def ropes(self) -> list[Rope]:
        used = [attention.rope for attention in self.attentions if attention.rope]
        return [rope for index, rope in enumerate(used) if rope not in used[:index]]

    @property
    def states(self) -> list[KvCache | RecurrentState]:
        return [block.state for block in self.find(Block) if block.state]

    @property
    def needs(self) -> set[Feature]:
        """What a target must have for it, beyond what a Llama needs."""
        needs = {feature for block in self.find(Block) for feature in block.needs}
        if len({(a.kv_heads, a.head_dim) for a in self.attentions}) > 1:
            needs.add("KV caches of several shapes")
        return needs

    @property
    def is_ternary(self) -> bool:
        return any(linear.is_ternary for linear in self.find(Linear))

    @property
    def is_recurrent(self) -> bool:
        return any(isinstance(state, RecurrentState) for state in self.states)

    @property
    def unwindowed_context(self) -> int:
        """The longest context in which no window has begun to slide."""
        return min([self.max_context, *(a.window for a in self.attentions if a.window)])

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.tensors().values()))

    def find(self, kind: type[_Found]) -> Iterator[_Found]:
        """Yields the blocks of this kind in all layers."""
        return (block for layer in self.layers for block in layer.find(kind))

    def cache_index(self, attention: Attention) -> int:
        return [other.name for other in self.attentions].index(attention.cache_name)

    def tensors(self) -> dict[str, Shape]:
        """Returns every checkpoint tensor that the model reads."""
        encoder = self.encoder.blocks() if self.encoder else ()
        blocks = self.embedding, *self.layers, self.head, *encoder
        return dict(tensor for block in blocks for tensor in block.tensors())

    def _table(self, name: str, tensor: str) -> Linear:
        return Linear(name, (tensor.removesuffix(".weight"),), self.hidden_size, (self.vocab_size,))
