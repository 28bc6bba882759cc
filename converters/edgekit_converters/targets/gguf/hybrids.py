"""LFM2 and Qwen3.5 as llama.cpp has them: their keys, and the tensors of their recurrent layers."""

from dataclasses import replace
from typing import Any

import numpy as np

from edgekit.common.arrays import Array
from edgekit_converters.emitters import llama_layout as layout
from edgekit_converters.emitters.checkpoint_tensors import Tensors, renamed
from edgekit_converters.models.formats import FloatMatrix
from edgekit_converters.models.stored_decoder import StoredDecoder, Weight
from edgekit_converters.targets.gguf.dialect import Dialect
from edgekit_zoo.blocks import Convolution, Experts, Linear, RecurrentMixer
from edgekit_zoo.language_model import LanguageModel

_BLOCK = 32


def hybrid_keys(spec: LanguageModel) -> dict[str, Any]:
    layout.refuse_features(spec, {"biases": any(linear.has_bias for linear in spec.find(Linear))})
    return {"context_length": spec.max_context, "rope_freq_base": layout.plain_theta(spec)}


def kv_heads_of_layers(spec: LanguageModel) -> list[int]:
    return [spec.attentions[0].kv_heads * attends for attends in layout.layers_attend(spec)]


def lfm2(spec: LanguageModel) -> Dialect:
    import gguf

    keys = hybrid_keys(spec) | {
        "head_count_kv": kv_heads_of_layers(spec),
        "shortconv_l_cache": next(spec.find(Convolution)).length,
    }
    if not (experts := list(spec.find(Experts))):
        return Dialect("lfm2", keys)
    router = experts[0].router
    is_usual = router.sharing == "normalised sigmoid" and router.factor == 1 and router.bias_tensor
    layout.refuse_features(spec, {"this kind of router": not is_usual})
    keys |= {
        "expert_count": router.experts,
        "expert_used_count": router.chosen,
        "expert_feed_forward_length": experts[0].writer.inputs,
        "leading_dense_block_count": len(spec.layers) - len(experts),
        "expert_gating_func": gguf.ExpertGatingFuncType.SIGMOID,
    }
    names = {"expert_bias$": "expert_bias.bias"}
    return Dialect("lfm2moe", keys, arranged=lambda tensors, model: renamed(tensors, names))


def qwen3_5(spec: LanguageModel) -> Dialect:
    keys, mixer = hybrid_keys(spec), next(spec.find(RecurrentMixer))
    r, pairs = mixer.recurrence, len(spec.ropes[0].frequencies)
    layout.refuse_features(
        spec, {"heads of these sizes": r.key_dim != r.value_dim or r.value_dim % _BLOCK}
    )
    third = pairs // 3  # For text, all three axes count the same positions.
    keys |= recurrence_keys(mixer) | {
        "rope_dimension_sections": [pairs - 2 * third, third, third, 0],
        "full_attention_interval": layout.attention_period(spec),
    }

    def arranged(tensors: Tensors, model: StoredDecoder) -> Tensors:
        for block in (block for layer in model.layers for block in layer.find(RecurrentMixer)):
            del tensors[f"{block.recurrence.module}.dt_bias"]
            tensors |= _delta_rule(block, tensors)
        return tensors

    return Dialect("qwen35", keys, arranged=arranged)


def recurrence_keys(mixer: RecurrentMixer) -> dict[str, int]:
    r = mixer.recurrence
    return {
        "ssm_conv_kernel": mixer.convolution.length,
        "ssm_inner_size": r.heads * r.value_dim,
        "ssm_state_size": r.key_dim,
        "ssm_time_step_rank": r.heads,
        "ssm_group_count": r.key_heads,
    }


def _delta_rule(mixer: RecurrentMixer, tensors: Tensors) -> Tensors:
    """Our heads that share a key are neighbours. In llama.cpp, the keys take turns."""
    r = mixer.recurrence
    heads = np.arange(r.heads).reshape(r.key_heads, -1).T.ravel()
    values = (heads[:, None] * r.value_dim + np.arange(r.value_dim)).ravel()
    keys = 2 * r.key_heads * r.key_dim
    convolved = np.r_[:keys, keys + values]
    rows = {"in_proj_qkv": convolved, "conv1d": convolved, "in_proj_z": values}
    rows |= {"in_proj_a": heads, "in_proj_b": heads}
    made = {
        f"{name}.weight": tensors[f"{r.module}.{name}.weight"].part(order)
        for name, order in rows.items()
    }
    made |= {
        "out_proj.weight": _columns(tensors[f"{r.module}.out_proj.weight"], values),
        "dt_proj.bias": FloatMatrix(r.step_bias[heads]),
        "A_log": FloatMatrix(-r.rate[heads]),  # Despite the name.
    }
    return {f"{r.module}.{name}": tensor for name, tensor in made.items()}


def _columns(matrix: Weight, order: Array) -> Weight:
    if isinstance(matrix, FloatMatrix):
        return FloatMatrix(np.ascontiguousarray(matrix.weight[:, order]))
    blocks = order[::_BLOCK] // _BLOCK
    codes, scales = (np.ascontiguousarray(a[:, blocks]) for a in (matrix.codes, matrix.scales))
    return replace(matrix, codes=codes, scales=scales)
