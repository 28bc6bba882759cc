"""SmolLM3: Llama in which every fourth layer has no rotary positions."""

from dataclasses import replace

from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.blocks import Layer
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.rope import rope_settings
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    config.set_defaults(
        num_key_value_heads=4, max_position_embeddings=32_768, tie_word_embeddings=True
    )
    config.ignore("max_window_layers")  # The published config has it, and transformers ignores it.
    parts, bias = Parts(config, rope=rope_settings(config, 2e6)), config.flag("attention_bias")
    period = config.size("no_rope_layer_interval", 4)
    # Despite its name, this key has 1 for a layer that does have positions.
    rotary = config.get("no_rope_layers") or [(i + 1) % period != 0 for i in parts.indices]
    if not isinstance(rotary, list) or len(rotary) < len(parts.indices):
        config.refuse("no_rope_layers", "must be 0 or 1 for each layer")
    window, windowed = config.optional_size("sliding_window"), config.flag("use_sliding_window")
    sliding = parts.layers_of_type("sliding_attention", lambda i: windowed and not rotary[i])

    def layer(index: int) -> Layer:
        seen = window if sliding[index] else None
        attention = parts.attention(index, qkv_bias=bias, out_bias=bias, window=seen)
        attention = attention if rotary[index] else replace(attention, rope=None)
        return parts.layer(index, attention, parts.mlp(index, config.flag("mlp_bias")))

    return parts.model(layer)
