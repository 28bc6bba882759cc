"""Qwen2 and 2.5: Llama with biases on Q, K and V, and an optional window in the upper layers."""

from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.blocks import Layer
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    parts = Parts(config)
    windows = upper_windows(config, parts)

    def layer(index: int) -> Layer:
        attention = parts.attention(index, qkv_bias=True, window=windows[index])
        return parts.layer(index, attention, parts.mlp(index))

    return parts.model(layer)


def upper_windows(config: Config, parts: Parts) -> list[int | None]:
    window = config.optional_size("sliding_window", 4096)
    first = config.get("max_window_layers", 28)
    if type(first) is not int:
        config.refuse("max_window_layers", "must be a whole number")
    sliding = parts.layers_of_type("sliding_attention", lambda index: index >= first)
    return [window if config.flag("use_sliding_window") and slides else None for slides in sliding]
