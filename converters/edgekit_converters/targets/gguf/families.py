"""What a GGUF file must say of each family's positions and attention."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgekit.common.arrays import Array
from edgekit_converters.emitters import llama_layout as layout
from edgekit_converters.targets.gguf.hybrids import hybrid_keys
from edgekit_zoo.language_model import LanguageModel

# Many releases of llama.cpp have these built in for Gemma 3, and ignore what a file says.
_GEMMA_PERIOD, _GEMMA_LOCAL_THETA, _GEMMA_27B_LAYERS = 6, 10_000, 62


@dataclass(frozen=True)
class Dialect:
    architecture: str
    #: The argument of each ``add_`` method of the GGUF writer.
    keys: dict[str, Any]
    tensors: dict[str, Array] = field(default_factory=dict)
    #: llama.cpp's scale of the scores is fixed, so the queries' norm makes up the difference.
    query_factor: float = 1


def dialect_of(spec: LanguageModel, theta: float | None = None) -> Dialect:
    """``theta`` is the checkpoint's own, which LongRoPE's frequencies do not show."""
    if spec.is_recurrent:
        return Dialect(*hybrid_keys(spec))
    family, frequencies = layout.family_of(spec), spec.ropes[0].frequencies
    if family == "gemma3":
        return _gemma3(spec)
    if family == "phi3" and spec.ropes[0].long_frequencies:
        return _longrope(spec, theta or 10_000)
    stretch = layout.stretch_of(frequencies, theta := layout.theta_of(frequencies))
    without_rope = [n for n, attention in enumerate(spec.attentions, 1) if not attention.rope]
    every_fourth = list(range(4, len(spec.layers) + 1, 4))
    unlike = {
        "rotary positions left out of these layers": without_rope not in ([], every_fourth),
        "a rope that is scaled this way": family != "llama" and not layout.is_even(stretch),
    }
    layout.refuse_features(spec, unlike)
    tensors = {} if layout.is_even(stretch) else {"rope_freqs.weight": stretch}
    keys = {"context_length": spec.unwindowed_context, "rope_freq_base": theta}
    if family == "granite":  # Its other two factors are in the weights.
        scales = {"embedding": spec.embedding_scale, "attention": spec.attentions[0].scale}
        keys |= {
            f"{of}_scale": scale for of, scale in (scales | {"residual": 1.0, "logit": 1.0}).items()
        }
    return Dialect(family, keys | ({"sliding_window": 0} if family == "phi3" else {}), tensors)


def _longrope(spec: LanguageModel, theta: float) -> Dialect:
    [rope] = spec.ropes
    keys = {
        "context_length": spec.unwindowed_context,
        "rope_freq_base": theta,
        "rope_scaling_orig_ctx_len": rope.long_above,
        "rope_scaling_attn_factors": rope.scale,
        "sliding_window": 0,
    }
    kinds = {"short": rope.frequencies, "long": rope.long_frequencies or []}
    tensors = {f"rope_factors_{k}.weight": layout.stretch_of(f, theta) for k, f in kinds.items()}
    return Dialect("phi3", keys, tensors)


def _gemma3(spec: LanguageModel) -> Dialect:
    import gguf

    attention, layers = spec.attentions[0], len(spec.layers)
    local, wide = (rope.frequencies for rope in layout.local_and_global_ropes(spec))
    stretch = layout.stretch_of(wide, theta := layout.theta_of(wide))
    local_stretch = layout.stretch_of(local, _GEMMA_LOCAL_THETA)
    unlike = {
        "this order of windowed layers": layout.global_period(spec)
        != min(_GEMMA_PERIOD, layers + 1),
        "this rope in its windowed layers": not layout.is_even(local_stretch),
        "a rope that is scaled this way": not layout.is_even(stretch, stretch[0]),
    }
    layout.refuse_features(spec, unlike)
    keys = {
        "context_length": spec.max_context,
        "rope_freq_base": theta,
        "sliding_window": attention.window,
    }
    if not layout.is_even(stretch):
        keys |= {
            "rope_scaling_type": gguf.RopeScalingType.LINEAR,
            "rope_scaling_factor": float(stretch[0]),
        }
    assumed = (
        spec.hidden_size / attention.heads if layers == _GEMMA_27B_LAYERS else attention.head_dim
    )
    return Dialect("gemma3", keys, query_factor=attention.scale * float(np.sqrt(assumed)))
