"""Granite 4. Its H models have Mamba-2 in most layers, and some have experts beside the MLP."""

from dataclasses import replace

from edgekit_zoo.architectures import mamba2
from edgekit_zoo.architectures.granite import with_multipliers
from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.blocks import Branch, Layer
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    config.set_defaults(num_local_experts=8, num_experts_per_tok=2)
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
        plain = parts.layer(index, mixer(index), mlp)
        if not config.get("num_local_experts"):
            return plain
        router = parts.router(
            index, "block_sparse_moe.router.layer", "num_local_experts", "softmax"
        )
        modules = [[f"block_sparse_moe.{end}_linear"] for end in ("input", "output")]
        experts = parts.experts(index, router, config.size("intermediate_size"), modules)
        return replace(plain, mlp=plain.mlp and replace(plain.mlp, beside=experts))

    return with_multipliers(parts.model(layer), config)
