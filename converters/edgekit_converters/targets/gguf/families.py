"""What a GGUF file must say of each family's positions and attention."""

from edgekit_converters.emitters import llama_layout as layout
from edgekit_converters.targets.gguf import gemmas, hybrids, mambas
from edgekit_converters.targets.gguf.dialect import Dialect
from edgekit_zoo.language_model import LanguageModel

_OWN_DIALECTS = {
    "falcon_h1": mambas.falcon_h1,
    "gemma2": gemmas.gemma2,
    "gemma3": gemmas.gemma3,
    "gemma4": gemmas.gemma4,
    "granitemoehybrid": mambas.granite4,
    "lfm2": hybrids.lfm2,
    "lfm2_moe": hybrids.lfm2,
    "mamba2": mambas.mamba2,
    "qwen3_5": hybrids.qwen3_5,
}


def dialect_of(spec: LanguageModel, theta: float | None = None) -> Dialect:
    """``theta`` is the checkpoint's own, which LongRoPE's frequencies do not show."""
    if (family := layout.family_of(spec)) in _OWN_DIALECTS:
        return _OWN_DIALECTS[family](spec)
    frequencies = spec.ropes[0].frequencies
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
    keys |= mambas.granite_scales(spec) if family == "granite" else {}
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
