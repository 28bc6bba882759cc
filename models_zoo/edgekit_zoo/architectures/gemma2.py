"""Gemma 2: four norms a layer, a window in every other layer, and caps on scores and logits."""

from dataclasses import replace

from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.blocks import Attention, Branch, Layer, Residual
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel

#: Published configs leave out whatever equals these.
DEFAULTS = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "tie_word_embeddings": True,
    "hidden_activation": "gelu_pytorch_tanh",
}


def describe(config: Config) -> LanguageModel:
    config.set_defaults(
        **DEFAULTS,
        vocab_size=256_000,
        max_position_embeddings=8192,
        attn_logit_softcapping=50,
        final_logit_softcapping=30,
    )
    config.ignore("hidden_act", "sliding_window_size")  # These repeat other keys.
    parts = Parts(config, activation_key="hidden_activation", norm_offset=1)
    is_local = parts.layers_of_type("sliding_attention", lambda index: index % 2 == 0)
    bias, window = config.flag("attention_bias"), config.optional_size("sliding_window", 4096)

    def layer(index: int) -> Layer:
        attention = parts.attention(
            index,
            qkv_bias=bias,
            out_bias=bias,
            scale=config.number("query_pre_attn_scalar", 256) ** -0.5,
            window=window if is_local[index] else None,
            softcap=config.optional_number("attn_logit_softcapping"),
        )
        return layer_between_norms(parts, index, attention)

    return replace(
        parts.model(layer),
        embedding_scale=parts.hidden**0.5,
        logit_softcap=config.optional_number("final_logit_softcapping"),
    )


def layer_between_norms(parts: Parts, index: int, attention: Attention) -> Layer:
    def between(branch: Branch, role: str, before: str, after: str) -> Residual:
        norm = parts.norm(index, f"{role}_norm", f"{before}_layernorm")
        return Residual(norm, branch, parts.norm(index, f"post_{role}", f"{after}_layernorm"))

    return Layer(
        between(attention, "attention", "input", "post_attention"),
        between(parts.mlp(index), "mlp", "pre_feedforward", "post_feedforward"),
    )
