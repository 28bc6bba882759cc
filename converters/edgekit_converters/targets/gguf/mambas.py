"""The families with Mamba-2 layers as llama.cpp has them: Mamba-2, Granite 4 and Falcon-H1."""

from typing import Any

from edgekit_converters.emitters import llama_layout as layout
from edgekit_converters.emitters.checkpoint_tensors import (
    Tensors,
    renamed,
    with_split_mlps,
    with_table_scaled,
)
from edgekit_converters.models.formats import FloatMatrix
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_converters.targets.gguf.dialect import Dialect
from edgekit_converters.targets.gguf.hybrids import hybrid_keys, kv_heads_of_layers, recurrence_keys
from edgekit_zoo.blocks import Experts, RecurrentMixer
from edgekit_zoo.language_model import LanguageModel


def _mamba_keys(spec: LanguageModel, *, any_width: bool = False) -> dict[str, Any]:
    mixer = next(spec.find(RecurrentMixer))
    unlike = {
        "this width of Mamba-2": not any_width and mixer.writer.inputs != 2 * spec.hidden_size,
        "a norm before its gate": mixer.norm and not mixer.gates_before_norm,
        "biases": mixer.reader.has_bias,
        "a convolution without a bias": not mixer.convolution.has_bias,
    }
    layout.refuse_features(spec, unlike)
    return recurrence_keys(mixer)


def _arranged(tensors: Tensors, model: StoredDecoder) -> Tensors:
    for mixer in (block for layer in model.layers for block in layer.find(RecurrentMixer)):
        r = mixer.recurrence
        tensors[f"{r.module}.A_log"] = FloatMatrix(-r.rate[:, None])  # Despite the name.
        tensors[f"{r.module}.D"] = FloatMatrix(r.skip[:, None])
        if norm := mixer.norm:
            tensors[f"{norm.module}.weight"] = FloatMatrix(norm.gain.reshape(norm.groups, -1))
    return renamed(tensors, {"dt_bias$": "dt_proj.bias"})


def mamba2(spec: LanguageModel) -> Dialect:
    names = {r"^model\.(layers|norm_f)": r"backbone.\1"}
    return Dialect(
        "mamba2",
        _mamba_keys(spec) | {"context_length": spec.max_context},
        arranged=lambda tensors, model: renamed(_arranged(tensors, model), names),
    )


def granite_scales(spec: LanguageModel) -> dict[str, Any]:
    """The factors on its branches and on its logits are in the weights."""
    scales = {"embedding": spec.embedding_scale, "attention": spec.attentions[0].scale}
    return {f"{of}_scale": each for of, each in (scales | {"residual": 1.0, "logit": 1.0}).items()}


def granite4(spec: LanguageModel) -> Dialect:
    experts = next(spec.find(Experts), None)
    keys = hybrid_keys(spec) | _mamba_keys(spec) | granite_scales(spec)
    # llama.cpp takes the second key to say whether there is a rope at all.
    keys |= {"head_count_kv": kv_heads_of_layers(spec), "rope_scaling_finetuned": bool(spec.ropes)}
    if experts:
        keys |= {
            "feed_forward_length": experts.writer.inputs,
            "expert_count": experts.router.experts,
            "expert_used_count": experts.router.chosen,
            "expert_shared_feed_forward_length": layout.mlp_of(spec).writer.inputs,
        }

    def arranged(tensors: Tensors, model: StoredDecoder) -> Tensors:
        return with_split_mlps(_arranged(tensors, model), "mlp.shared_expert" if experts else "mlp")

    return Dialect("granitehybrid", keys, arranged=arranged)


def falcon_h1(spec: LanguageModel) -> Dialect:
    def arranged(tensors: Tensors, model: StoredDecoder) -> Tensors:
        return with_table_scaled(_arranged(tensors, model), model)

    keys = hybrid_keys(spec) | _mamba_keys(spec, any_width=True)
    return Dialect("falcon-h1", keys, arranged=arranged)
