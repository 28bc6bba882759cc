"""The hybrids and the Gemmas 2 and 4 as mlx-lm has them: their keys, and their tensors' names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from edgekit_converters.emitters import llama_layout as layout
from edgekit_converters.emitters.checkpoint_tensors import (
    Tensors,
    renamed,
    with_split_mlps,
    with_table_scaled,
)
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_zoo.architectures.mamba2 import HYBRID_KEYS
from edgekit_zoo.blocks import (
    Attention,
    Convolution,
    Experts,
    GatedMlp,
    PerLayerEmbedding,
    RecurrentMixer,
)
from edgekit_zoo.language_model import LanguageModel

#: JSON has no infinity, and mlx-lm's own default would clip small steps.
_NO_LIMIT = [0.0, 1e30]


@dataclass(frozen=True)
class Family:
    keys: dict[str, Any]
    #: Gives the checkpoint's tensors the names of mlx-lm's modules.
    arranged: Callable[[Tensors, StoredDecoder], Tensors] = lambda tensors, model: tensors


def _renaming(names: dict[str, str]) -> Callable[[Tensors, StoredDecoder], Tensors]:
    return lambda tensors, model: renamed(tensors, names)


def _refuse_untied_or_biased(spec: LanguageModel) -> None:
    has_bias = any(attention.reader.has_bias for attention in spec.attentions)
    layout.refuse_features(spec, {"a head of its own": not spec.tied, "biases": has_bias})


def granite_factors(spec: LanguageModel) -> dict[str, Any]:
    return {
        "embedding_multiplier": spec.embedding_scale,
        "attention_multiplier": spec.attentions[0].scale,
        **dict.fromkeys(("residual_multiplier", "logits_scaling"), 1.0),  # The weights have them.
        "attention_bias": spec.attentions[0].reader.has_bias,
        "mlp_bias": False,
    }


def _gemma2(spec: LanguageModel) -> Family:
    attention = spec.attentions[0]
    _refuse_untied_or_biased(spec)
    layout.refuse_features(spec, {"no caps": not (attention.softcap and spec.logit_softcap)})
    return Family(
        {
            "rope_theta": layout.plain_theta(spec),
            "attn_logit_softcapping": attention.softcap,
            "final_logit_softcapping": spec.logit_softcap,
            "query_pre_attn_scalar": round(attention.scale**-2),
        }
    )


def _gemma4(spec: LanguageModel) -> Family:
    local, wide = layout.local_and_global(spec)
    assert local.rope and wide.rope
    _refuse_untied_or_biased(spec)
    frequencies, table = wide.rope.frequencies, next(spec.find(PerLayerEmbedding), None)
    full = {
        "rope_type": "proportional",
        "rope_theta": layout.theta_of(frequencies),
        "partial_rotary_factor": sum(map(bool, frequencies)) / len(frequencies),
        "factor": 1 / frequencies[0],
    }
    sliding = {"rope_type": "default", "rope_theta": layout.theta_of(local.rope.frequencies)}
    kinds = ["sliding_attention" if a.window else "full_attention" for a in spec.find(Attention)]
    return Family(
        {
            "model_type": "gemma4_text",
            "head_dim": local.head_dim,
            "global_head_dim": wide.head_dim,
            "layer_types": kinds,
            "sliding_window": local.window,
            "rope_parameters": {"full_attention": full, "sliding_attention": sliding},
            "num_kv_shared_layers": len(spec.layers) - len(spec.attentions),
            "use_double_wide_mlp": len({mlp.writer.inputs for mlp in spec.find(GatedMlp)}) > 1,
            "hidden_size_per_layer_input": table.table.inputs if table else 0,
            "vocab_size_per_layer_input": table.table.widths[0] if table else spec.vocab_size,
            "final_logit_softcapping": spec.logit_softcap,
        }
    )


def _lfm2(spec: LanguageModel) -> Family:
    _refuse_untied_or_biased(spec)
    keys = {
        "rope_theta": layout.plain_theta(spec),
        "norm_eps": spec.final_norm.epsilon,
        "conv_bias": False,
        "conv_L_cache": next(spec.find(Convolution)).length,
        "layer_types": [
            "full_attention" if each else "conv" for each in layout.layers_attend(spec)
        ],
    }
    if not (experts := list(spec.find(Experts))):
        unadjusted = {
            "block_multiple_of": 1,
            "block_ffn_dim_multiplier": 1,
            "block_auto_adjust_ff_dim": False,
        }
        return Family(keys | unadjusted | {"model_type": "lfm2", "block_dim": spec.hidden_size})
    router = experts[0].router
    keys |= {
        "moe_intermediate_size": experts[0].writer.inputs,
        "num_experts": router.experts,
        "num_experts_per_tok": router.chosen,
        "norm_topk_prob": router.sharing == "normalised sigmoid",
        "use_expert_bias": router.bias_tensor is not None,
        "routed_scaling_factor": router.factor,
        "num_dense_layers": len(spec.layers) - len(experts),
    }
    names = {rf"\.w{n}\.": f".{role}_proj." for n, role in enumerate(("gate", "down", "up"), 1)}
    return Family(keys, _renaming(names | {r"\.experts\.": ".feed_forward.switch_mlp."}))


def _qwen3_5(spec: LanguageModel) -> Family:
    mixer, attention = next(spec.find(RecurrentMixer)), spec.attentions[0]
    share, r = 2 * len(spec.ropes[0].frequencies) / attention.head_dim, mixer.recurrence
    rope = {
        "type": "default",
        "rope_theta": layout.plain_theta(spec),
        "partial_rotary_factor": share,
    }
    keys = {
        "rope_parameters": rope,
        "attention_bias": attention.reader.has_bias,
        "full_attention_interval": layout.attention_period(spec),
        "linear_num_value_heads": r.heads,
        "linear_num_key_heads": r.key_heads,
        "linear_key_head_dim": r.key_dim,
        "linear_value_head_dim": r.value_dim,
        "linear_conv_kernel_dim": mixer.convolution.length,
    }
    return Family(keys, _renaming({"^": "language_model."}))


def _mamba_keys(spec: LanguageModel) -> dict[str, Any]:
    """Returns the mixer's settings under the names of Mamba-2's own config."""
    mixer = next(spec.find(RecurrentMixer))
    layout.refuse_features(spec, {"a norm for each group": mixer.norm and mixer.norm.groups > 1})
    return {
        "num_heads": mixer.recurrence.heads,
        "head_dim": mixer.recurrence.value_dim,
        "n_groups": mixer.recurrence.key_heads,
        "state_size": mixer.recurrence.key_dim,
        "conv_kernel": mixer.convolution.length,
        "use_conv_bias": mixer.convolution.has_bias,
        "use_bias": mixer.reader.has_bias,
    }


def _hybrid_keys(spec: LanguageModel) -> dict[str, Any]:
    keys = {HYBRID_KEYS[key]: value for key, value in _mamba_keys(spec).items()}
    return keys | {"rope_theta": layout.plain_theta(spec), "time_step_limit": _NO_LIMIT}


def _mamba2(spec: LanguageModel) -> Family:
    keys = _mamba_keys(spec) | {
        "intermediate_size": next(spec.find(RecurrentMixer)).writer.inputs,
        "layer_norm_epsilon": spec.final_norm.epsilon,
        "time_step_limit": _NO_LIMIT,
        "time_step_rank": "auto",
    }
    return Family(keys, _renaming({r"^model\.": "backbone.", "embed_tokens": "embeddings"}))


def _granite4(spec: LanguageModel) -> Family:
    keys = granite_factors(spec) | _hybrid_keys(spec)
    keys |= {
        "layer_types": ["attention" if each else "mamba" for each in layout.layers_attend(spec)],
        "position_embedding_type": "rope" if spec.ropes else "nope",
    }
    if not (experts := next(spec.find(Experts), None)):
        return Family(keys, lambda tensors, model: with_split_mlps(tensors, "mlp"))
    keys |= {
        "intermediate_size": experts.writer.inputs,
        "shared_intermediate_size": layout.mlp_of(spec).writer.inputs,
        "num_local_experts": experts.router.experts,
        "num_experts_per_tok": experts.router.chosen,
    }
    return Family(keys, _renaming({r"\.experts\.": ".block_sparse_moe.switch_mlp."}))


def _falcon_h1(spec: LanguageModel) -> Family:
    """mlx-lm applies no factor to a file in its own layout, but for the two of a tied table."""
    mixer = next(spec.find(RecurrentMixer))
    keys = _hybrid_keys(spec) | {
        "mamba_d_ssm": mixer.writer.inputs,
        "mamba_rms_norm": mixer.norm is not None,
        "mamba_norm_before_gate": not mixer.gates_before_norm,
        **dict.fromkeys(("embedding_multiplier", "lm_head_multiplier"), 1.0),
    }
    return Family(keys, with_table_scaled)


FAMILIES = {
    "falcon_h1": _falcon_h1,
    "gemma2": _gemma2,
    "gemma4": _gemma4,
    "granitemoehybrid": _granite4,
    "lfm2": _lfm2,
    "lfm2_moe": _lfm2,
    "mamba2": _mamba2,
    "qwen3_5": _qwen3_5,
}
