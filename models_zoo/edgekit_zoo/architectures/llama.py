"""Llama: SmolLM2, TinyLlama, Llama 2 and Llama 3."""

from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.blocks import Layer
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    parts, bias = Parts(config), config.flag("attention_bias")

    def layer(index: int) -> Layer:
        attention = parts.attention(index, qkv_bias=bias, out_bias=bias)
        return parts.layer(index, attention, parts.mlp(index, config.flag("mlp_bias")))

    return parts.model(layer)
