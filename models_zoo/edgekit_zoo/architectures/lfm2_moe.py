"""LFM2 with a mixture of experts in place of the MLP, in all layers but the first few."""

from dataclasses import replace

from edgekit_zoo.architectures import lfm2
from edgekit_zoo.blocks import GatedMlp
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    config.set_defaults(num_experts=32, num_experts_per_tok=4, num_dense_layers=2)
    parts, inner = lfm2.parts_of(config), config.size("moe_intermediate_size", 1792)
    dense_layers = config.size("num_dense_layers") if config.get("num_dense_layers") else 0
    is_normalised = config.flag("norm_topk_prob", True)
    has_bias = config.flag("use_expert_bias", True)
    factor = config.number("routed_scaling_factor", 1)
    config.ignore("num_experts", "num_experts_per_tok")  # Dense layers do not read them.

    def mlp(index: int) -> GatedMlp:
        if index < dense_layers:
            return lfm2.dense_mlp(parts, index)
        router = parts.router(
            index,
            "feed_forward.gate",
            "num_experts",
            "normalised sigmoid" if is_normalised else "sigmoid",
        )
        bias = f"model.layers.{index}.feed_forward.expert_bias" if has_bias else None
        gates, ups, downs = (
            [f"feed_forward.experts.{expert}.w{number}" for expert in range(router.experts)]
            for number in (1, 3, 2)
        )
        router = replace(router, factor=factor, bias_tensor=bias)
        return parts.experts(index, router, inner, [gates + ups, downs])

    return lfm2.model_with(mlp, parts, config)
