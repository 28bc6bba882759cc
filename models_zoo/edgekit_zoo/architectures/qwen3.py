"""Qwen3: Qwen2 with a norm on each head of queries and keys, in place of the biases."""

from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.architectures.qwen2 import upper_windows
from edgekit_zoo.blocks import Layer
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    config.set_defaults(head_dim=128)
    parts, bias = Parts(config), config.flag("attention_bias")
    windows = upper_windows(config, parts)

    def layer(index: int) -> Layer:
        changes = parts.head_norms(index) | {"window": windows[index]}
        attention = parts.attention(index, qkv_bias=bias, out_bias=bias, **changes)
        return parts.layer(index, attention, parts.mlp(index))

    return parts.model(layer)
