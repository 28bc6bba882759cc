"""One description for every decoder. Architectures write it, and emitters read it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from edgekit._bundle.manifest import Rope

Activation = Literal["silu", "gelu_tanh"]
Shape = tuple[int, ...]

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"

ENCODER = "model.vision_model"
PATCHES = f"{ENCODER}.embeddings.patch_embedding"
POSITIONS = f"{ENCODER}.embeddings.position_embedding.weight"
CONNECTOR = "model.connector.modality_projection.proj.weight"


@dataclass(frozen=True)
class LinearSpec:
    """Modules whose ``weight`` rows, and ``bias`` if any, are stacked into one product."""

    modules: tuple[tuple[str, int], ...]  # The name and the output width of each.
    inputs: int
    bias: bool = False

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        for module, outputs in self.modules:
            yield f"{module}.weight", (outputs, self.inputs)
            if self.bias:
                yield f"{module}.bias", (outputs,)


@dataclass(frozen=True)
class LayerSpec:
    """Norms are tensor names. ``post_`` norms apply to a block's output, before the residual."""

    attention_norm: str
    qkv: LinearSpec
    out: LinearSpec
    mlp_norm: str
    gate_up: LinearSpec
    down: LinearSpec
    q_norm: str | None = None
    k_norm: str | None = None
    post_attention_norm: str | None = None
    post_mlp_norm: str | None = None
    #: Tokens that a position sees, itself included. ``None`` is all of them.
    window: int | None = None
    #: An index into ``DecoderSpec.ropes``.
    rope: int = 0


@dataclass(frozen=True)
class EncoderSpec:
    """A SigLIP picture encoder, and a connector that merges squares of patches into tokens."""

    tile_size: int
    patch_size: int
    hidden_size: int
    inner_size: int
    heads: int
    layers: int
    norm_eps: float
    #: The patches along the side of one token.
    shuffle: int
    image_token_id: int

    @property
    def side(self) -> int:
        """Patches along the side of a tile."""
        return self.tile_size // self.patch_size

    def linears(self, layer: int) -> dict[str, LinearSpec]:
        prefix, width = f"{ENCODER}.encoder.layers.{layer}", self.hidden_size
        qkv = tuple((f"{prefix}.self_attn.{name}_proj", width) for name in "qkv")
        return {
            "qkv": LinearSpec(qkv, width, True),
            "out": LinearSpec(((f"{prefix}.self_attn.out_proj", width),), width, True),
            "up": LinearSpec(((f"{prefix}.mlp.fc1", self.inner_size),), width, True),
            "down": LinearSpec(((f"{prefix}.mlp.fc2", width),), self.inner_size, True),
        }

    def norms(self) -> list[str]:
        """Two in each layer, and a last one."""
        inner = [f"encoder.layers.{i}.layer_norm{n}" for i in range(self.layers) for n in (1, 2)]
        return [f"{ENCODER}.{name}" for name in (*inner, "post_layernorm")]

    def tensors(self, token_size: int) -> Iterator[tuple[str, Shape]]:
        width = self.hidden_size
        yield f"{PATCHES}.weight", (width, 3, self.patch_size, self.patch_size)
        yield f"{PATCHES}.bias", (width,)
        yield POSITIONS, (self.side**2, width)
        for layer in range(self.layers):
            for linear in self.linears(layer).values():
                yield from linear.tensors()
        yield from ((f"{n}.{kind}", (width,)) for n in self.norms() for kind in ("weight", "bias"))
        yield CONNECTOR, (token_size, width * self.shuffle**2)


@dataclass(frozen=True)
class DecoderSpec:
    architecture: str
    vocab_size: int
    hidden_size: int
    heads: int
    kv_heads: int
    head_dim: int
    max_context: int
    layers: tuple[LayerSpec, ...]
    ropes: tuple[Rope, ...]
    activation: Activation
    attention_scale: float
    norm_eps: float
    tied: bool
    #: Added to every stored norm weight.
    norm_offset: float = 0.0
    embedding_scale: float = 1.0
    logit_softcap: float | None = None
    final_norm: str = "model.norm.weight"
    encoder: EncoderSpec | None = None

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        """Every tensor that the model reads, with its shape."""
        yield EMBEDDING, (self.vocab_size, self.hidden_size)
        yield self.final_norm, (self.hidden_size,)
        if self.encoder:
            yield from self.encoder.tensors(self.hidden_size)
        if not self.tied:
            yield HEAD, (self.vocab_size, self.hidden_size)
        for layer in self.layers:
            for linear in (layer.qkv, layer.out, layer.gate_up, layer.down):
                yield from linear.tensors()
            wide = (layer.attention_norm, layer.mlp_norm)
            wide_optional = (layer.post_attention_norm, layer.post_mlp_norm)
            yield from ((name, (self.hidden_size,)) for name in wide + wide_optional if name)
            yield from ((name, (self.head_dim,)) for name in (layer.q_norm, layer.k_norm) if name)
