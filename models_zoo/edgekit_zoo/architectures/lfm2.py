"""LFM2: a hybrid in which most layers have a gated short convolution in place of attention."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.blocks import Branch, Convolution, GatedMlp, Layer, Residual, ShortConvolution
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.rope import rope_settings
from edgekit_zoo.language_model import LanguageModel

# Published configs repeat other keys under these names, which transformers does not read.
_REPEATED = ("block_norm_eps", "block_use_swiglu", "block_out_init_scale")


def describe(config: Config) -> LanguageModel:
    parts = parts_of(config)
    parts.inner = _inner_size(config)
    return model_with(partial(dense_mlp, parts), parts, config)


def parts_of(config: Config) -> Parts:
    config.ignore(*_REPEATED)
    config.set_defaults(
        num_key_value_heads=8,
        max_position_embeddings=128_000,
        intermediate_size=config.get("block_ff_dim"),
        rms_norm_eps=config.number("norm_eps", 1e-5),
        tie_word_embeddings=config.flag("tie_embedding", True),
    )
    return Parts(config, rope=rope_settings(config, 1e6))


def dense_mlp(parts: Parts, index: int) -> GatedMlp:
    return parts.mlp(index, modules=[f"feed_forward.w{number}" for number in (1, 3, 2)])


def model_with(mlp: Callable[[int], GatedMlp], parts: Parts, config: Config) -> LanguageModel:
    length = config.size("conv_L_cache", 3)
    attending = config.get("full_attn_idxs") or list(parts.indices)
    if not isinstance(attending, list):
        config.refuse("full_attn_idxs", "must be a list")
    convolves = parts.layers_of_type("conv", lambda index: index not in attending)

    def convolution(index: int) -> Branch:
        width = parts.hidden
        reader = parts.linear(index, "in", width, {"conv.in_proj": 3 * width})
        writer = parts.linear(index, "out", width, {"conv.out_proj": width})
        taps = Convolution(f"model.layers.{index}.conv.conv", width, length)
        return ShortConvolution(replace(reader, widths=(width,) * 3), writer, taps)

    def attention(index: int) -> Branch:
        block = parts.attention(index, **parts.head_norms(index, "layernorm"))
        modules = (f"model.layers.{index}.self_attn.out_proj",)
        return replace(block, writer=replace(block.writer, modules=modules))

    def layer(index: int) -> Layer:
        mixer = convolution(index) if convolves[index] else attention(index)
        return Layer(
            Residual(parts.norm(index, "mixer_norm", "operator_norm"), mixer),
            Residual(parts.norm(index, "mlp_norm", "ffn_norm"), mlp(index)),
        )

    return parts.model(layer, final_norm="model.embedding_norm")


def _inner_size(config: Config) -> int:
    size = config.size("block_ff_dim", config.size("intermediate_size"))
    factor = config.number("block_ffn_dim_multiplier", 1)
    step = config.size("block_multiple_of", 256)
    if not config.flag("block_auto_adjust_ff_dim", True):
        return size
    return max(math.ceil(int(factor * (2 * size // 3)) / step), 1) * step
