"""A decoder as one of the families that llama.cpp and mlx-lm have their own layers for."""

from collections.abc import Mapping
from typing import get_args

import numpy as np

from edgekit.bundle.text import Rope
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit_zoo.blocks import Attention, Branch, Feature, GatedMlp
from edgekit_zoo.language_model import LanguageModel

#: Both runtimes' BitNet needs a format of its own.
FEATURES = set(get_args(Feature)) - {"squared ReLU"}
#: The architectures that are a family of their own.
_NAMED = {
    **{
        name: name
        for name in ("falcon_h1", "gemma2", "granitemoehybrid", "lfm2", "lfm2_moe", "mamba2")
    },
    "gemma4_text": "gemma4",
    "qwen3_5_text": "qwen3_5",
}


def refuse_features(spec: LanguageModel, features: Mapping[str, object]) -> None:
    """Raises for the first of these that the model has."""
    for feature in (feature for feature, present in features.items() if present):
        raise InputError(
            f"This target's runtime has its own layers, and none with {feature}, which this "
            f"{spec.architecture} has. The cpu target takes it."
        )


def family_of(spec: LanguageModel) -> str:
    """Names the family. The plainer ones are told by what their layers hold, so that Mistral and
    SmolVLM's decoder are Llamas.
    """
    if spec.architecture in _NAMED:
        is_hybrid = not spec.architecture.startswith(("gemma", "mamba"))
        has_both = spec.attentions and spec.is_recurrent
        refuse_features(spec, {"only one kind of layer": is_hybrid and not has_both})
        return _NAMED[spec.architecture]
    layer, attention, rope = spec.layers[0], spec.attentions[0], next(iter(spec.ropes), None)
    is_gemma, is_fused = layer.mixer.post_norm is not None, len(attention.reader.modules) == 1
    activation = "gelu_tanh" if is_gemma else "silu"
    unlike = {
        "a cap on the logits": spec.logit_softcap,
        "a partly rotated head": not (attention.rotates_whole_head or is_fused),
        "YaRN or LongRoPE": rope and not is_fused and (rope.scale != 1 or rope.long_frequencies),
        "this activation": mlp_of(spec).activation != activation,
        "biases beyond those of Q, K and V": any(b.writer.has_bias for b in layer.find(Branch)),
    }
    refuse_features(spec, unlike)
    if is_gemma or is_fused:
        return "gemma3" if is_gemma else "phi3"
    if spec.embedding_scale != 1 or attention.scale != attention.head_dim**-0.5:
        return "granite"
    if not all(attention.rope for attention in spec.attentions):
        return "smollm3"
    return "qwen3" if attention.q_norm else "qwen2" if attention.reader.has_bias else "llama"


def mlp_of(spec: LanguageModel) -> GatedMlp:
    return next(spec.layers[0].find(GatedMlp))


def plain_theta(spec: LanguageModel) -> float:
    """Returns the base of the one rope, for a runtime that cannot scale this family's."""
    if not spec.ropes:
        return 10_000
    theta = theta_of(frequencies := spec.ropes[0].frequencies)
    is_plain = is_even(stretch_of(frequencies, theta)) and spec.ropes[0].scale == 1
    refuse_features(spec, {"a scaled rope": not is_plain})
    return theta


def layers_attend(spec: LanguageModel) -> list[bool]:
    return [any(layer.find(Attention)) for layer in spec.layers]


def attention_period(spec: LanguageModel) -> int:
    """Returns ``n``, for a runtime in which every n-th layer attends and no other does."""
    attends = layers_attend(spec)
    period = [*attends, True].index(True) + 1
    is_periodic = attends == [n % period == 0 for n in range(1, len(attends) + 1)]
    refuse_features(spec, {"this order of layers": not is_periodic})
    return period


def local_and_global(spec: LanguageModel) -> tuple[Attention, Attention]:
    """Returns one attention of each kind, for a runtime in which all of a kind are alike."""
    kinds = {(a.window is None, a.head_dim, a.kv_heads): a for a in spec.attentions}
    is_two = (
        sorted(key[0] for key in kinds) == [False, True] and len({key[2] for key in kinds}) == 1
    )
    refuse_features(spec, {"these kinds of attention": not is_two})
    local, wide = (kinds[key] for key in sorted(kinds))
    return local, wide


def global_period(spec: LanguageModel) -> int | None:
    """Returns ``n`` if every n-th layer sees all tokens, and only the others have a window."""
    is_global = [attention.window is None for attention in spec.attentions]
    period = [*is_global, True].index(True) + 1
    is_periodic = is_global == [n % period == 0 for n in range(1, len(is_global) + 1)]
    return period if is_periodic else None


def local_and_global_ropes(spec: LanguageModel) -> tuple[Rope, Rope]:
    by_kind = {a.window is None: a.rope for a in spec.attentions if a.rope}
    return by_kind.get(False, spec.ropes[0]), by_kind.get(True, spec.ropes[0])


def theta_of(frequencies: list[float]) -> float:
    """Returns the base of the first two frequencies, which scaling leaves in proportion."""
    return round(float((frequencies[0] / frequencies[1]) ** len(frequencies)), 3)


def stretch_of(frequencies: list[float], theta: float) -> Array:
    """Returns what theta's powers are divided by to give these frequencies."""
    return np.asarray(theta ** (-np.arange(len(frequencies)) / len(frequencies)) / frequencies)


def is_even(stretch: Array, factor: float = 1) -> bool:
    return bool(np.allclose(stretch, factor, 1e-6, 0))
