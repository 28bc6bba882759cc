"""Gemma 3's text model: Gemma 2 with norms on heads, and another rope in its windowed layers."""

from dataclasses import replace
from typing import Any

from edgekit_zoo.architectures.gemma2 import DEFAULTS, layer_between_norms
from edgekit_zoo.architectures.parts import Parts, text_model_of
from edgekit_zoo.blocks import Layer
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.rope import read_rope
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    if config.get("model_type") == "gemma3":
        return text_model_of(config, "gemma3_text", describe, tied=True)
    config.set_defaults(**DEFAULTS, vocab_size=262_208, max_position_embeddings=131_072)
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
        changes = parts.head_norms(index) | (local if is_local[index] else {})
        attention = parts.attention(index, qkv_bias=bias, out_bias=bias, scale=scale, **changes)
        return layer_between_norms(parts, index, attention)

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
