"""The BERT family as blocks: BERT, RoBERTa, XLM-RoBERTa and DistilBERT."""

from collections.abc import Iterator
from dataclasses import dataclass

from edgekit.errors import InputError
from edgekit_zoo.architectures.parts import layer_indices
from edgekit_zoo.blocks import Activation, Attention, Block, LayerNorm, Linear
from edgekit_zoo.blocks.post_norm import PositionedEmbedding, PostNormed
from edgekit_zoo.blocks.residual import Mlp
from edgekit_zoo.checkpoints.config import ENCODER_TYPES, Config

MAX_TOKENS = 8192

_ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
#: The prefix of a layer, and its modules in the order in which they are used.
_BERT = (
    "encoder.layer",
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_DISTILBERT = (
    "transformer.layer",
    "attention.q_lin",
    "attention.k_lin",
    "attention.v_lin",
    "attention.out_lin",
    "sa_layer_norm",
    "ffn.lin1",
    "ffn.lin2",
    "output_layer_norm",
)
_DISTILBERTS_KEYS = {
    "hidden_size": "dim",
    "intermediate_size": "hidden_dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "hidden_act": "activation",
}


@dataclass(frozen=True)
class TextEncoder:
    architecture: str
    vocab_size: int
    hidden_size: int
    heads: int
    max_tokens: int
    #: The most tokens that fit, which may be more than it is meant for.
    positions: int
    blocks: tuple[Block, ...]


def describe_encoder(config: Config, max_tokens: int = MAX_TOKENS) -> TextEncoder:
    """``max_tokens`` is the longest text that it is meant for, which may be less than fits."""
    if (model_type := config.get("model_type")) not in ENCODER_TYPES:
        raise InputError(
            f"{config.name}: the architecture {model_type!r} is not supported for embeddings. "
            f"These are: {', '.join(ENCODER_TYPES)}."
        )
    if is_distilled := model_type == "distilbert":
        config.set_defaults(**{ours: config.get(key) for ours, key in _DISTILBERTS_KEYS.items()})
    if config.get("position_embedding_type", "absolute") != "absolute":
        config.refuse("position_embedding_type")
    if config.flag("is_decoder"):
        config.refuse("is_decoder")
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    if width % heads:
        config.refuse("num_attention_heads", f"does not divide the {width} channels")

    # RoBERTa counts its positions from after the padding token's id.
    first = config.size("pad_token_id", 1) + 1 if "roberta" in model_type else 0
    rows = [("embeddings.position_embeddings.weight", config.size("max_position_embeddings", 512))]
    if not is_distilled:
        rows.append(("embeddings.token_type_embeddings.weight", config.size("type_vocab_size", 2)))
    used = range(first, min(rows[0][1], first + min(max_tokens, MAX_TOKENS)))
    if len(used) < 3:
        config.refuse("max_position_embeddings", "leaves no room for a text")
    vocab_size, epsilon = config.size("vocab_size"), config.number("layer_norm_eps", 1e-12)
    table = Linear("embedding", ("embeddings.word_embeddings",), width, (vocab_size,))
    norm = LayerNorm("embedding_norm", "embeddings.LayerNorm", width, epsilon)
    names = _DISTILBERT if is_distilled else _BERT
    layers = (block for n in layer_indices(config) for block in _layer(config, n, names, epsilon))
    blocks = PositionedEmbedding(table, norm, tuple(rows), used), *layers
    config.refuse_unread_arithmetic()
    positions = min(rows[0][1] - first, MAX_TOKENS)
    return TextEncoder(model_type, vocab_size, width, heads, len(used), positions, blocks)


def _layer(config: Config, index: int, names: tuple[str, ...], epsilon: float) -> Iterator[Block]:
    width, inner = config.size("hidden_size"), config.size("intermediate_size")
    if (activation := str(config.get("hidden_act", "gelu"))) not in _ACTIVATIONS:
        config.refuse("hidden_act", f"is not supported. These are: {', '.join(_ACTIVATIONS)}")
    *qkv, out, first_norm, up, down, second_norm = (
        f"{names[0]}.{index}.{name}" for name in names[1:]
    )
    name, head_dim = f"layers.{index}", width // config.size("num_attention_heads")

    def linear(role: str, inputs: int, outputs: int, *modules: str) -> Linear:
        return Linear(f"{name}.{role}", modules, inputs, (outputs,) * len(modules), has_bias=True)

    reader, writer = linear("qkv", width, width, *qkv), linear("out", width, width, out)
    attention = Attention(
        reader, writer, f"{name}.attention", head_dim, head_dim**-0.5, causal=False
    )
    mlp = Mlp(
        linear("up", width, inner, up), linear("down", inner, width, down), _ACTIVATIONS[activation]
    )
    yield PostNormed(attention, LayerNorm(f"{name}.attention_norm", first_norm, width, epsilon))
    yield PostNormed(mlp, LayerNorm(f"{name}.mlp_norm", second_norm, width, epsilon))
