"""Phi-3: Llama with fused projections, LongRoPE, and rotation of only part of each head."""

from dataclasses import replace

from edgekit_zoo.architectures.llama import llama_like, with_window
from edgekit_zoo.config import Config
from edgekit_zoo.rope import rope_settings
from edgekit_zoo.spec import DecoderSpec, LinearSpec


def describe(config: Config) -> DecoderSpec:
    config.set_defaults(
        rms_norm_eps=1e-5, max_position_embeddings=4096, original_max_position_embeddings=4096
    )
    if config.get("full_attn_mod", 1) != 1:
        config.refuse("full_attn_mod")
    rope = rope_settings(config, theta=10_000)
    if rope.get("rope_type", rope.get("type")) in ("su", "yarn"):  # Earlier names for LongRoPE.
        rope["rope_type"] = "longrope"
    share = Config(rope, config.name).number(
        "partial_rotary_factor", config.number("partial_rotary_factor", 1.0)
    )
    if share > 1:
        config.refuse("partial_rotary_factor", "must be at most 1")
    rope.pop("partial_rotary_factor", None)
    spec = llama_like(config, rope=rope, rotary_share=share)
    layers = (
        replace(
            layer,
            qkv=_fused(layer.qkv, f"model.layers.{index}.self_attn.qkv_proj"),
            gate_up=_fused(layer.gate_up, f"model.layers.{index}.mlp.gate_up_proj"),
        )
        for index, layer in enumerate(spec.layers)
    )
    return with_window(replace(spec, layers=tuple(layers)), config.optional_size("sliding_window"))


def _fused(linear: LinearSpec, module: str) -> LinearSpec:
    return replace(linear, modules=((module, sum(width for _, width in linear.modules)),))
