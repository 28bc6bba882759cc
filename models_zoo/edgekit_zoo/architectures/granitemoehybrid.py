"""Granite 4 without experts. In its H models most layers have Mamba-2 in place of attention."""

from dataclasses import replace

from edgekit.blocks import Branch, Layer
from edgekit_zoo.architectures import mamba2
from edgekit_zoo.architectures.granite import with_multipliers
from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    if config.get("num_local_experts", 8):
        config.refuse("num_local_experts", "is not supported: edgekit has no mixture of experts")
    config.ignore("num_experts_per_tok", "mamba_conv_bias", "mamba_proj_bias")
    parts, bias = Parts(config), config.flag("attention_bias")
    parts.inner = config.size("shared_intermediate_size", 1024)
    inner = parts.hidden * config.size("mamba_expand", 2)
    is_mamba = parts.layers_of_type("linear_attention", lambda index: True)
    positions = {} if config.get("position_embedding_type") == "rope" else {"rope": None}

    def mixer(index: int) -> Branch:
        if is_mamba[index]:
            return mamba2.mixer(config, mamba2.HYBRID_KEYS, index, "mamba", inner, parts.epsilon)
        return parts.attention(index, qkv_bias=bias, out_bias=bias, **positions)

    def layer(index: int) -> Layer:
        mlp = parts.mlp(index, modules=("gate", "up", "shared_mlp.output_linear"))
        fused = (f"model.layers.{index}.shared_mlp.input_linear",)
        mlp = replace(mlp, reader=replace(mlp.reader, modules=fused))
        return parts.layer(index, mixer(index), mlp)

    return with_multipliers(parts.model(layer), config)
