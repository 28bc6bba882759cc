"""Gemma 3's text model: four norms a layer, and local and global layers with a rope each."""

from dataclasses import replace
from typing import Any

from edgekit.blocks import Branch, Layer, Residual
from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.rope import read_rope
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    """Of a multimodal checkpoint, it describes the text model."""
    if config.get("model_type") == "gemma3":
        tied = config.flag("tie_word_embeddings", True)
        config = config.inner("text_config", model_type="gemma3_text", tie_word_embeddings=tied)
        spec = _text_model(config)
        config.refuse_unread_arithmetic()
        return spec
    return _text_model(config)


def _text_model(config: Config) -> LanguageModel:
    # Published configs leave out whatever equals these.
    config.set_defaults(
        vocab_size=262_208,
        hidden_size=2304,
        intermediate_size=9216,
        num_hidden_layers=26,
        num_attention_heads=8,
        num_key_value_heads=4,
        head_dim=256,
        max_position_embeddings=131_072,
        tie_word_embeddings=True,
        hidden_activation="gelu_pytorch_tanh",
    )
    config.ignore("hidden_act", "_sliding_window_pattern")
    global_rope, local_rope = _rope_settings(config)
    parts = Parts(config, rope=global_rope, activation_key="hidden_activation", norm_offset=1)
    bias, longest = config.flag("attention_bias"), config.size("max_position_embeddings")
    period = config.size("sliding_window_pattern", 6)
    is_local = parts.layers_of_type("sliding_attention", lambda index: (index + 1) % period != 0)
    local = {
        "window": config.optional_size("sliding_window", 4096),
        "rope": read_rope(local_rope, config.name, parts.head_dim, longest)[0],
    }
    scale = config.number("query_pre_attn_scalar", 256) ** -0.5

    def layer(index: int) -> Layer:
        def between_norms(branch: Branch, role: str, before: str, after: str) -> Residual:
            norm = parts.norm(index, f"{role}_norm", f"{before}_layernorm")
            return Residual(norm, branch, parts.norm(index, f"post_{role}", f"{after}_layernorm"))

        changes = parts.head_norms(index) | (local if is_local[index] else {})
        attention = parts.attention(index, qkv_bias=bias, out_bias=bias, scale=scale, **changes)
        return Layer(
            between_norms(attention, "attention", "input", "post_attention"),
            between_norms(parts.mlp(index), "mlp", "pre_feedforward", "post_feedforward"),
        )

    return replace(
        parts.model(layer),
        max_context=longest,
        embedding_scale=parts.hidden**0.5,
        logit_softcap=config.optional_number("final_logit_softcapping"),
    )


def _rope_settings(config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    by_layer_type = config.inner("rope_parameters")
    for_global = {"rope_theta": config.number("rope_theta", 1_000_000)}
    for_global |= by_layer_type.section("full_attention") | config.section("rope_scaling")
    for_local = {"rope_theta": config.number("rope_local_base_freq", 10_000)}
    for_local |= by_layer_type.section("sliding_attention")
    for key in by_layer_type.unread():
        by_layer_type.refuse(key)
    return for_global, for_local
