"""SmolVLM and Idefics3: a SigLIP encoder and a pixel-shuffle connector before a Llama."""

from dataclasses import replace

from edgekit_zoo.architectures import llama
from edgekit_zoo.architectures.parts import MAX_LAYERS
from edgekit_zoo.blocks import Siglip
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel

# Keys of the text model that training left there, and that transformers does not read.
_LEFTOVERS = ("pixel_shuffle_factor", "_flash_attn_2_enabled", "perceiver_config")


def describe(config: Config) -> LanguageModel:
    tied = {"tie_word_embeddings": config.flag("tie_word_embeddings")}
    values = {"model_type": "llama"} | config.section("text_config") | tied
    text = Config(values, f"{config.name}, text_config")
    if text.get("model_type") != "llama":
        text.refuse("model_type")
    text.ignore(*_LEFTOVERS)
    spec = llama.describe(text)
    text.refuse_unread_arithmetic()
    return replace(
        spec,
        architecture=config.get("model_type"),
        encoder=_encoder(config, spec.hidden_size),
        image_token_id=config.size("image_token_id", 128257),
    )


def _encoder(config: Config, token_size: int) -> Siglip:
    vision = config.inner("vision_config")
    if vision.get("hidden_act", "gelu_pytorch_tanh") != "gelu_pytorch_tanh":
        vision.refuse("hidden_act")
    if vision.size("num_channels", 3) != 3:
        vision.refuse("num_channels")
    spec = Siglip(
        tile_size=vision.size("image_size", 224),
        patch_size=vision.size("patch_size", 32),
        hidden_size=vision.size("hidden_size", 1152),
        inner_size=vision.size("intermediate_size", 3072),
        heads=vision.size("num_attention_heads", 16),
        layers=vision.size("num_hidden_layers", 12),
        epsilon=vision.number("layer_norm_eps", 1e-6),
        shuffle=config.size("scale_factor", 2),
        token_size=token_size,
    )
    if spec.layers > MAX_LAYERS:
        vision.refuse("num_hidden_layers", f"is above the limit of {MAX_LAYERS}")
    if spec.hidden_size % spec.heads:
        vision.refuse("num_attention_heads", "does not divide hidden_size")
    if not spec.side or spec.side % spec.shuffle:
        config.refuse("scale_factor", f"does not divide the {spec.side} patches of a side")
    vision.refuse_unread_arithmetic()
    return spec
