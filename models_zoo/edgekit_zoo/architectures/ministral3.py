"""Ministral 3's text model: Mistral with YaRN, up to the context that it was first trained for.

Past that context it scales queries by their position, which no block does.
"""

from dataclasses import replace

from edgekit_zoo.architectures.parts import Parts, text_model_of
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.rope import rope_settings
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    if config.get("model_type") == "mistral3":
        config.ignore("multimodal_projector_bias", "projector_hidden_act", "vision_feature_layer")
        return text_model_of(config, "ministral3", describe, tied=True)
    config.set_defaults(
        num_key_value_heads=8, head_dim=128, rms_norm_eps=1e-5, max_position_embeddings=262_144
    )
    rope = rope_settings(config, 1e6)
    unscaled = Config(rope, config.name).size("original_max_position_embeddings")
    for key in ("llama_4_scaling_beta", "max_position_embeddings"):
        rope.pop(key, None)
    parts, window = Parts(config, rope=rope), config.optional_size("sliding_window")
    spec = parts.model(lambda i: parts.layer(i, parts.attention(i, window=window), parts.mlp(i)))
    return replace(spec, max_context=min(spec.max_context, unscaled))
