"""A language model as blocks. Architectures write it, and everything else only reads it."""

import math
from dataclasses import dataclass
from functools import cached_property

from edgekit.blocks.attention import Attention
from edgekit.blocks.block import Block, KvCache, RecurrentState, Shape
from edgekit.blocks.linear import Linear
from edgekit.blocks.norms import RmsNorm
from edgekit.blocks.residual import Layer
from edgekit.blocks.siglip import Siglip
from edgekit.blocks.vocabulary import Embedding, Head
from edgekit.bundle.manifest import Rope

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"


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

    @property
    def hidden_size(self) -> int:
        return self.final_norm.size

    @property
    def embedding(self) -> Embedding:
        """A tied table is stored once, under the head's name."""
        table = self._table("head" if self.tied else "embedding", EMBEDDING)
        return Embedding(table, self.embedding_scale)

    @property
    def head(self) -> Head:
        table = self._table("head", EMBEDDING if self.tied else HEAD)
        return Head(self.final_norm, table, self.logit_softcap)

    @cached_property
    def attentions(self) -> list[Attention]:
        """The attention blocks, in the order of their KV caches."""
        return [block for layer in self.layers for block in layer.find(Attention)]

    @cached_property
    def ropes(self) -> list[Rope]:
        used = [attention.rope for attention in self.attentions if attention.rope]
        return [rope for index, rope in enumerate(used) if rope not in used[:index]]

    @property
    def states(self) -> list[KvCache | RecurrentState]:
        return [block.state for layer in self.layers for block in layer.find(Block) if block.state]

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

    def cache_index(self, attention: Attention) -> int:
        return [other.name for other in self.attentions].index(attention.name)

    def tensors(self) -> dict[str, Shape]:
        """Returns every checkpoint tensor that the model reads."""
        encoder = self.encoder.blocks() if self.encoder else ()
        blocks = self.embedding, *self.layers, self.head, *encoder
        return dict(tensor for block in blocks for tensor in block.tensors())

    def _table(self, name: str, tensor: str) -> Linear:
        return Linear(name, (tensor.removesuffix(".weight"),), self.hidden_size, (self.vocab_size,))
