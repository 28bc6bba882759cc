"""One file per architecture. Each maps a config to a ``LanguageModel``."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from edgekit.errors import InputError
from edgekit_zoo.architectures import (
    gemma3,
    idefics3,
    lfm2,
    llama,
    mistral,
    phi3,
    qwen2,
    qwen3,
    smollm3,
)
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel

ARCHITECTURES: dict[str, Callable[[Config], LanguageModel]] = {
    "llama": llama.describe,
    "mistral": mistral.describe,
    "qwen2": qwen2.describe,
    "qwen3": qwen3.describe,
    "gemma3": gemma3.describe_text_of_multimodal,
    "gemma3_text": gemma3.describe,
    "phi3": phi3.describe,
    "smollm3": smollm3.describe,
    "lfm2": lfm2.describe,
    "idefics3": idefics3.describe,
    "smolvlm": idefics3.describe,
}


def describe(values: Mapping[str, Any], name: str) -> LanguageModel:
    config = Config(values, name)
    model_type = config.get("model_type")
    if not isinstance(model_type, str) or model_type not in ARCHITECTURES:
        raise InputError(
            f"{name}: the architecture {model_type!r} is not supported. "
            f"These are: {', '.join(ARCHITECTURES)}."
        )
    if config.get("quantization_config") or config.get("quantization"):
        raise InputError(
            f"{name} has a quantization_config: it is already quantized. Give the float checkpoint."
        )
    classes = config.get("architectures") or ["ForCausalLM"]
    if not re.search("ForCausalLM|ForConditionalGeneration", str(classes)):
        config.refuse("architectures", "is not a text generator")
    spec = ARCHITECTURES[model_type](config)
    config.refuse_unread_arithmetic()
    return spec
