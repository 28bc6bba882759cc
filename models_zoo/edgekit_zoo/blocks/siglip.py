"""SigLIP, the picture encoder of SmolVLM, and its connector to the decoder."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgekit_zoo.blocks.attention import Attention
from edgekit_zoo.blocks.block import Block, Read, Shape
from edgekit_zoo.blocks.linear import Linear
from edgekit_zoo.blocks.norms import LayerNorm
from edgekit_zoo.blocks.ops import PictureOps, T
from edgekit_zoo.blocks.residual import Layer, Mlp, Residual

_MODULE = "model.vision_model"
_POSITIONS = f"{_MODULE}.embeddings.position_embedding.weight"


@dataclass(frozen=True)
class PatchEmbedding(Block):
    """Cuts a tile into patches and embeds them.

    Once loaded, its matrix has a bias for each patch, which includes the position embedding.
    """

    linear: Linear
    patch_size: int
    side: int

    def __call__(self, ops: PictureOps[T], x: T) -> T:
        side, patch = self.side, self.patch_size
        cells = 3, side, patch, side, patch
        patches = ops.regroup(ops.crop(x, side * patch), cells, (1, 3, 0, 2, 4), side**2)
        return self.linear(ops, patches)

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        [module], [width] = self.linear.modules, self.linear.widths
        yield f"{module}.weight", (width, 3, self.patch_size, self.patch_size)
        yield f"{module}.bias", (width,)
        yield _POSITIONS, (self.side**2, width)

    def loaded(self, read: Read) -> "PatchEmbedding":
        linear = self.linear.loaded(read)
        bias = np.asarray(linear.bias) + read(_POSITIONS)
        return replace(self, linear=replace(linear, bias=bias))


@dataclass(frozen=True)
class Connector(Block):
    """Merges each square of patches into one embedding for the decoder."""

    norm: LayerNorm
    linear: Linear
    shuffle: int
    side: int

    def __call__(self, ops: PictureOps[T], x: T) -> T:
        across = self.side // self.shuffle
        rows = across, self.shuffle, across, -1
        return self.linear(ops, ops.regroup(self.norm(ops, x), rows, (0, 2, 1, 3), across**2))


@dataclass(frozen=True)
class Siglip:
    tile_size: int
    patch_size: int
    hidden_size: int
    inner_size: int
    heads: int
    layers: int
    epsilon: float
    #: The number of patches along the side of one token.
    shuffle: int
    #: The width of the decoder's embeddings.
    token_size: int

    @property
    def side(self) -> int:
        """The number of patches along the side of a tile."""
        return self.tile_size // self.patch_size

    @property
    def tokens(self) -> int:
        return (self.side // self.shuffle) ** 2

    def blocks(self) -> Iterator[Block]:
        """Yields the blocks that turn a tile ``[1, 3, size, size]`` into ``[tokens,
        token_size]``.
        """
        modules, pixels = (f"{_MODULE}.embeddings.patch_embedding",), 3 * self.patch_size**2
        patches = Linear("encoder.patches", modules, pixels, (self.hidden_size,), has_bias=True)
        yield PatchEmbedding(patches, self.patch_size, self.side)
        yield from map(self._layer, range(self.layers))
        modules = ("model.connector.modality_projection.proj",)
        merged = self.hidden_size * self.shuffle**2
        linear = Linear("connector", modules, merged, (self.token_size,))
        norm = self._norm(2 * self.layers, "post_layernorm")
        yield Connector(norm, linear, self.shuffle, self.side)

    def _norm(self, number: int, module: str) -> LayerNorm:
        return LayerNorm(f"norms.{number}", f"{_MODULE}.{module}", self.hidden_size, self.epsilon)

    def _layer(self, index: int) -> Layer:
        width, inner, prefix = self.hidden_size, self.inner_size, f"encoder.layers.{index}"

        def linear(role: str, inputs: int, outputs: int, *modules: str) -> Linear:
            paths = tuple(f"{_MODULE}.{prefix}.{module}" for module in modules)
            return Linear(f"encoder.{index}.{role}", paths, inputs, (outputs,) * len(paths), True)

        qkv = linear("qkv", width, width, *(f"self_attn.{name}_proj" for name in "qkv"))
        out, head_dim = linear("out", width, width, "self_attn.out_proj"), width // self.heads
        attention = Attention(qkv, out, f"encoder.{index}", head_dim, head_dim**-0.5, causal=False)
        up, down = linear("up", width, inner, "mlp.fc1"), linear("down", inner, width, "mlp.fc2")
        first = self._norm(2 * index, f"{prefix}.layer_norm1")
        second = self._norm(2 * index + 1, f"{prefix}.layer_norm2")
        return Layer(Residual(first, attention), Residual(second, Mlp(up, down, "gelu_tanh")))
