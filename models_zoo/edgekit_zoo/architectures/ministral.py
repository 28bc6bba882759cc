"""Ministral: Mistral in which only some layers have the window."""

from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.blocks import Layer
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    config.set_defaults(num_key_value_heads=8, max_position_embeddings=131_072)
    parts, window = Parts(config), config.optional_size("sliding_window", 4096)
    slides = parts.layers_of_type("sliding_attention", lambda index: True)

    def layer(index: int) -> Layer:
        attention = parts.attention(index, window=window if slides[index] else None)
        return parts.layer(index, attention, parts.mlp(index))

    return parts.model(layer)
