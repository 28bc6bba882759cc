"""Gemma 4's text model: Gemma 3 with per-layer embeddings, and last layers that borrow a cache."""

from dataclasses import replace
from typing import Any

from edgekit_zoo.architectures.gemma2 import DEFAULTS, layer_between_norms
from edgekit_zoo.architectures.parts import Parts, text_model_of
from edgekit_zoo.blocks import (
    Attention,
    BorrowingAttention,
    Layer,
    LendingAttention,
    PerLayerEmbedding,
    RmsNorm,
    ScaledLayer,
    SlicedLinear,
    UnitNorm,
)
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel

_ROPES = {
    "sliding_attention": {"rope_theta": 10_000},
    "full_attention": {
        "rope_type": "proportional",
        "partial_rotary_factor": 0.25,
        "rope_theta": 1e6,
    },
}


def describe(config: Config) -> LanguageModel:
    if config.get("model_type") == "gemma4":
        return text_model_of(config, "gemma4_text", describe, tied=True)
    sizes = {"num_hidden_layers": 30, "vocab_size": 262_144, "max_position_embeddings": 131_072}
    config.set_defaults(**DEFAULTS | sizes, hidden_size_per_layer_input=256)
    if config.get("use_bidirectional_attention") not in (None, "vision"):
        config.refuse("use_bidirectional_attention")
    common = _parts(config, "sliding_attention")
    is_local = common.layers_of_type("sliding_attention", lambda index: (index + 1) % 6 != 0)
    is_local[-1] = False  # As in transformers, whatever the config says.
    lenders = _lenders(config, is_local)

    def layer(index: int) -> Layer:
        kind = "sliding_attention" if is_local[index] else "full_attention"
        parts = _parts(config.with_values(_own_sizes(config, index, is_local[index])), kind)
        parts.inner *= 2 if config.flag("use_double_wide_mlp") and index in lenders else 1
        attention = _attention(config, parts, index, is_local[index], lenders)
        return ScaledLayer(
            **vars(layer_between_norms(parts, index, attention)),
            embedding=_per_layer_embedding(config, parts, index),
            is_first=index == 0,
            factor_tensor=f"model.layers.{index}.layer_scalar",
        )

    spec = common.model(layer)
    if any(
        (a.head_dim, a.kv_heads) != (lender.head_dim, lender.kv_heads)
        for a in spec.find(BorrowingAttention)
        for lender in [spec.attentions[spec.cache_index(a)]]
    ):
        config.refuse("per_layer_config", "differs between layers that share a cache")
    idle = "k_proj", "v_proj", "k_norm"
    return replace(
        spec,
        embedding_scale=common.hidden**0.5,
        logit_softcap=config.optional_number("final_logit_softcapping"),
        idle_modules=frozenset(f"model.layers.{n}.self_attn.{m}" for n in lenders for m in idle),
    )


def _parts(config: Config, layer_type: str) -> Parts:
    rope = config.inner("rope_parameters", **_ROPES).section(layer_type)
    return Parts(config, rope=rope, activation_key="hidden_activation")


def _own_sizes(config: Config, index: int, is_local: bool) -> dict[str, Any]:
    """Published configs have ``global_head_dim``. transformers saves a table of layers instead."""
    wide = config.size("global_head_dim", 512)
    if config.get("per_layer_config") is None:
        return {} if is_local else {"head_dim": wide}
    table = config.inner("per_layer_config")
    keys = [
        key
        for key in config.section("per_layer_config")
        if str(key).lstrip("0") == str(index or "")
    ]
    sizes = table.section(keys[0]) if keys else {}
    if sizes.keys() - {"head_dim", "num_key_value_heads"}:
        table.refuse(keys[0])
    return sizes


def _lenders(config: Config, is_local: list[bool]) -> dict[int, int]:
    """For each layer without a cache, returns the last layer of its type that has one."""
    key = "num_kv_shared_layers"
    first = len(is_local) - (config.size(key) if config.get(key) else 0)
    last_of_type = {is_local[index]: index for index in range(first)}
    if last_of_type.keys() != set(is_local):
        config.refuse(key, "leaves a type of layer without a cache")
    return {index: last_of_type[is_local[index]] for index in range(first, len(is_local))}


def _attention(
    config: Config, parts: Parts, index: int, is_local: bool, lenders: dict[int, int]
) -> Attention:
    bias, window = config.flag("attention_bias"), config.size("sliding_window", 512)
    plain = parts.attention(
        index,
        qkv_bias=bias,
        out_bias=bias,
        scale=1.0,
        window=window if is_local else None,
        **parts.head_norms(index),
    )
    if index in lenders:
        reader = plain.reader
        queries = replace(reader, modules=reader.modules[:1], widths=reader.widths[:1])
        return BorrowingAttention(
            **vars(replace(plain, reader=queries, k_norm=None)),
            lender=f"layers.{lenders[index]}.attention",
            lent_heads=plain.kv_heads,
        )
    own = replace(
        plain, v_norm=UnitNorm(f"layers.{index}.v_norm", "", parts.head_dim, parts.epsilon)
    )
    return LendingAttention(**vars(own)) if index in lenders.values() else own


def _per_layer_embedding(config: Config, parts: Parts, index: int) -> PerLayerEmbedding | None:
    """Reads a layer's own embedding, if the model has those.

    The sum of its two terms is divided by the square root of two, which folds into both.
    """
    vocabulary = config.size("vocab_size_per_layer_input", 262_144)
    if not config.get("hidden_size_per_layer_input"):
        return None
    if vocabulary < config.size("vocab_size"):
        config.refuse("vocab_size_per_layer_input", "is below vocab_size")
    width, hidden = config.size("hidden_size_per_layer_input"), parts.hidden
    total, own = len(parts.indices) * width, slice(index * width, (index + 1) * width)
    table = SlicedLinear(
        f"embedding.{index}",
        ("model.embed_tokens_per_layer",),
        width,
        (vocabulary,),
        whole=(vocabulary, total),
        part=(slice(None), own),
    )
    projection = SlicedLinear(
        f"layers.{index}.token_projection",
        ("model.per_layer_model_projection",),
        hidden,
        (width,),
        whole=(total, hidden),
        part=(own,),
    )
    norm_names = f"layers.{index}.token_norm", "model.per_layer_projection_norm"
    return PerLayerEmbedding(
        table.scaled((width / 2) ** 0.5),
        projection.scaled(hidden**-0.5),
        RmsNorm(*norm_names, width, parts.epsilon, factor=0.5**0.5),
        parts.linear(index, "token_gate", hidden, {"per_layer_input_gate": width}),
        parts.activation,
        parts.linear(index, "token_out", width, {"per_layer_projection": hidden}),
        parts.norm(index, "post_token", "post_per_layer_input_norm"),
    )
