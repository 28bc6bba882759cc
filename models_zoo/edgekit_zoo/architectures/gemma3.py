"""Gemma 3's text model: four norms a layer, and local and global layers with a rope each."""

from dataclasses import replace
from typing import Any

from edgekit_zoo.architectures.llama import llama_like, sliding_layers, with_qk_norms, with_window
from edgekit_zoo.config import Config
from edgekit_zoo.rope import read_rope
from edgekit_zoo.spec import DecoderSpec


def describe(config: Config) -> DecoderSpec:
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
    )
    config.ignore("hidden_act", "_sliding_window_pattern")
    global_rope, local_rope = _rope_settings(config)
    bias = config.flag("attention_bias")
    spec = llama_like(
        config,
        qkv_bias=bias,
        out_bias=bias,
        activation=("hidden_activation", "gelu_pytorch_tanh"),
        rope=global_rope,
    )
    period = config.size("sliding_window_pattern", 6)
    local = sliding_layers(config, [(i + 1) % period != 0 for i in range(len(spec.layers))])
    spec = with_window(with_qk_norms(spec), config.optional_size("sliding_window", 4096), local)
    layers = (
        replace(
            layer,
            post_attention_norm=f"model.layers.{index}.post_attention_layernorm.weight",
            mlp_norm=f"model.layers.{index}.pre_feedforward_layernorm.weight",
            post_mlp_norm=f"model.layers.{index}.post_feedforward_layernorm.weight",
            rope=int(local[index]),
        )
        for index, layer in enumerate(spec.layers)
    )
    longest = config.size("max_position_embeddings")
    return replace(
        spec,
        layers=tuple(layers),
        ropes=(*spec.ropes, read_rope(local_rope, config.name, spec.head_dim, longest)[0]),
        max_context=longest,
        attention_scale=config.number("query_pre_attn_scalar", 256) ** -0.5,
        norm_offset=1.0,
        embedding_scale=spec.hidden_size**0.5,
        logit_softcap=config.optional_number("final_logit_softcapping"),
    )


def describe_text_of_multimodal(config: Config) -> DecoderSpec:
    values = {
        "model_type": "gemma3_text",
        "tie_word_embeddings": config.flag("tie_word_embeddings", True),
        **config.section("text_config"),
    }
    text = Config(values, f"{config.name}, text_config")
    spec = describe(text)
    text.refuse_unread_arithmetic()
    return spec


def _rope_settings(config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    by_layer_type = Config(config.section("rope_parameters"), f"{config.name}, rope_parameters")
    for_global = {
        "rope_theta": config.number("rope_theta", 1_000_000),
        **by_layer_type.section("full_attention"),
        **config.section("rope_scaling"),
    }
    for_local = {
        "rope_theta": config.number("rope_local_base_freq", 10_000),
        **by_layer_type.section("sliding_attention"),
    }
    for key in by_layer_type.unread():
        by_layer_type.refuse(key)
    return for_global, for_local
