"""Qwen2 and 2.5: Llama with biases on Q, K and V, and an optional window in the upper layers."""

from edgekit_zoo.architectures.llama import llama_like, sliding_layers, with_window
from edgekit_zoo.config import Config
from edgekit_zoo.spec import DecoderSpec


def describe(config: Config) -> DecoderSpec:
    return with_upper_window(llama_like(config, qkv_bias=True), config)


def with_upper_window(spec: DecoderSpec, config: Config) -> DecoderSpec:
    window = config.optional_size("sliding_window", 4096)
    first = config.get("max_window_layers", 28)
    if type(first) is not int:
        config.refuse("max_window_layers", "must be a whole number")
    sliding = sliding_layers(config, [index >= first for index in range(len(spec.layers))])
    return with_window(spec, window if config.flag("use_sliding_window") else None, sliding)
