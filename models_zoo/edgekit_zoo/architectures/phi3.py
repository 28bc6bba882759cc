"""Phi-3: Llama with fused projections, LongRoPE, and rotation of only part of each head."""

from dataclasses import replace
from typing import Any

from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.blocks import Layer
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.rope import rope_settings, rotary_share
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    config.set_defaults(
        rms_norm_eps=1e-5, max_position_embeddings=4096, original_max_position_embeddings=4096
    )
    if config.get("full_attn_mod", 1) != 1:
        config.refuse("full_attn_mod")
    rope = rope_settings(config, theta=10_000)
    if rope.get("rope_type", rope.get("type")) in ("su", "yarn"):  # Earlier names for LongRoPE.
        rope["rope_type"] = "longrope"
    share = rotary_share(config, rope, 1.0)
    parts = Parts(config, rope=rope, rotary_share=share)

    def layer(index: int) -> Layer:
        attention = parts.attention(index, window=config.optional_size("sliding_window"))
        attention = _fused(attention, f"model.layers.{index}.self_attn.qkv_proj")
        mlp = _fused(parts.mlp(index), f"model.layers.{index}.mlp.gate_up_proj")
        return parts.layer(index, attention, mlp)

    return parts.model(layer)


def _fused(branch: Any, module: str) -> Any:
    return replace(branch, reader=replace(branch.reader, modules=(module,)))
