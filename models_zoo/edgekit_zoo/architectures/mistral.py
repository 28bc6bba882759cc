"""Mistral: Llama with a sliding window in every layer."""

from edgekit_zoo.architectures.llama import llama_like, with_window
from edgekit_zoo.config import Config
from edgekit_zoo.spec import DecoderSpec


def describe(config: Config) -> DecoderSpec:
    return with_window(llama_like(config), config.optional_size("sliding_window", 4096))
