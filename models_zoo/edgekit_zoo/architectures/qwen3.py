"""Qwen3: Qwen2 with a norm on each query and key head, in place of the biases."""

from edgekit_zoo.architectures.llama import llama_like, with_qk_norms
from edgekit_zoo.architectures.qwen2 import with_upper_window
from edgekit_zoo.config import Config
from edgekit_zoo.spec import DecoderSpec


def describe(config: Config) -> DecoderSpec:
    config.set_defaults(head_dim=128)
    bias = config.flag("attention_bias")
    spec = llama_like(config, qkv_bias=bias, out_bias=bias)
    return with_upper_window(with_qk_norms(spec), config)
