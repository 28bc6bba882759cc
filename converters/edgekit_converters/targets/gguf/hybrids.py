"""LFM2 and Qwen3.5 as llama.cpp has them: their keys, and the tensors of their recurrent layers."""

from dataclasses import replace
from typing import Any

import numpy as np

from edgekit.blocks import (
    Attention,
    Convolution,
    GatedAttention,
    Recurrence,
    RecurrentMixer,
    ShortConvolution,
)
from edgekit.common.arrays import Array
from edgekit_converters.emitters import llama_layout as layout
from edgekit_converters.models.stored_decoder import StoredDecoder, Weight
from edgekit_converters.quantizers.formats import FloatMatrix
from edgekit_zoo.language_model import LanguageModel

_BLOCK = 32


def hybrid_keys(spec: LanguageModel) -> tuple[str, dict[str, Any]]:
    """Returns llama.cpp's name of the architecture, and the keys that describe its layers."""
    mixers = [layer.mixer.branch for layer in spec.layers]
    is_mamba = any(not r.is_delta for layer in spec.layers for r in layer.find(Recurrence))
    layout.refuse_features(spec, {"Mamba-2": is_mamba, "no attention": not spec.attentions})
    attention, [rope] = spec.attentions[0], spec.ropes
    theta = layout.theta_of(rope.frequencies)
    is_plain = layout.is_even(layout.stretch_of(rope.frequencies, theta)) and rope.scale == 1
    layout.refuse_features(
        spec, {"a scaled rope": not is_plain, "biases": attention.reader.has_bias}
    )
    keys = {"context_length": spec.max_context, "rope_freq_base": theta}
    attends = [isinstance(mixer, Attention) for mixer in mixers]
    recurrent = mixers[attends.index(False)]
    if isinstance(recurrent, ShortConvolution):
        return "lfm2", keys | {
            "head_count_kv": [attention.kv_heads * each for each in attends],
            "shortconv_l_cache": recurrent.convolution.length,
        }
    assert isinstance(recurrent, RecurrentMixer) and isinstance(attention, GatedAttention)
    r, period = recurrent.recurrence, attends.index(True) + 1
    unlike = {
        "this order of layers": attends != [(n + 1) % period == 0 for n in range(len(mixers))],
        "heads of these sizes": r.key_dim != r.value_dim or r.value_dim % _BLOCK,
    }
    layout.refuse_features(spec, unlike)
    third = len(rope.frequencies) // 3  # For text, all three axes count the same positions.
    return "qwen35", keys | {
        "rope_dimension_sections": [len(rope.frequencies) - 2 * third, third, third, 0],
        "full_attention_interval": period,
        "ssm_conv_kernel": recurrent.convolution.length,
        "ssm_inner_size": r.heads * r.value_dim,
        "ssm_state_size": r.key_dim,
        "ssm_time_step_rank": r.heads,
        "ssm_group_count": r.key_heads,
    }


def with_recurrent_tensors(model: StoredDecoder, tensors: dict[str, Weight]) -> dict[str, Weight]:
    """Adds to the matrices and norms, under names that the GGUF library maps to its own."""
    tensors = dict(tensors)
    for layer in model.layers:
        for convolution in layer.find(Convolution):
            tensors[f"{convolution.module}.weight"] = FloatMatrix(convolution.taps.T.copy())
        for mixer in layer.find(RecurrentMixer):
            tensors |= _delta_rule(mixer, tensors)
    return tensors


def _delta_rule(mixer: RecurrentMixer, tensors: dict[str, Weight]) -> dict[str, Weight]:
    """Our heads that share a key are neighbours. In llama.cpp, the keys take turns."""
    r = mixer.recurrence
    assert mixer.norm is not None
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
        "norm.weight": FloatMatrix(mixer.norm.gain[: r.value_dim]),
    }
    return {f"{r.module}.{name}": tensor for name, tensor in made.items()}


def _columns(matrix: Weight, order: Array) -> Weight:
    if isinstance(matrix, FloatMatrix):
        return FloatMatrix(np.ascontiguousarray(matrix.weight[:, order]))
    blocks = order[::_BLOCK] // _BLOCK
    codes, scales = (np.ascontiguousarray(a[:, blocks]) for a in (matrix.codes, matrix.scales))
    return replace(matrix, codes=codes, scales=scales)
