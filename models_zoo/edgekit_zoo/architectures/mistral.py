"""Mistral: Llama with a sliding window in every layer."""

from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    parts, window = Parts(config), config.optional_size("sliding_window", 4096)
    return parts.model(lambda i: parts.layer(i, parts.attention(i, window=window), parts.mlp(i)))
