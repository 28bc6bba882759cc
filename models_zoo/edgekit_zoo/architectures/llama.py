"""Llama: SmolLM2, TinyLlama, Llama 2 and 3. The other architectures are changes to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from edgekit_zoo.config import Config
from edgekit_zoo.rope import read_rope, rope_settings
from edgekit_zoo.spec import Activation, DecoderSpec, LayerSpec, LinearSpec

MAX_LAYERS = 1024
MAX_HEAD_DIM = 4096

_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
}


def describe(config: Config) -> DecoderSpec:
    bias = config.flag("attention_bias")
    return llama_like(config, qkv_bias=bias, out_bias=bias, mlp_bias=config.flag("mlp_bias"))


def llama_like(
    config: Config,
    *,
    qkv_bias: bool = False,
    out_bias: bool = False,
    mlp_bias: bool = False,
    activation: tuple[str, str] = ("hidden_act", "silu"),
    rope: Mapping[str, Any] | None = None,
    rotary_share: float = 1.0,
) -> DecoderSpec:
    """``activation`` is the config key that names it, and its default."""
    hidden, inner = config.size("hidden_size"), config.size("intermediate_size")
    heads = config.size("num_attention_heads")
    kv_heads = config.size("num_key_value_heads", heads)
    head_dim = config.size("head_dim", hidden // heads)
    if heads % kv_heads:
        config.refuse("num_key_value_heads", f"does not divide the {heads} attention heads")
    if head_dim > MAX_HEAD_DIM or head_dim % 2:
        config.refuse("head_dim", f"must be even and at most {MAX_HEAD_DIM}")
    if (depth := config.size("num_hidden_layers")) > MAX_LAYERS:
        config.refuse("num_hidden_layers", f"is above the limit of {MAX_LAYERS}")
    if (activation_name := str(config.get(*activation))) not in _ACTIVATIONS:
        config.refuse(activation[0], f"is not supported. These are: {', '.join(_ACTIVATIONS)}")
    if config.number("partial_rotary_factor", rotary_share) != rotary_share:
        config.refuse("partial_rotary_factor")
    table, max_context = read_rope(
        rope_settings(config, theta=10_000) if rope is None else rope,
        config.name,
        int(head_dim * rotary_share),
        config.size("max_position_embeddings", 2048),
    )
    q, kv = heads * head_dim, kv_heads * head_dim

    def layer(prefix: str) -> LayerSpec:
        def linear(block: str, inputs: int, bias: bool, **outputs: int) -> LinearSpec:
            modules = tuple((f"{prefix}.{block}.{name}", width) for name, width in outputs.items())
            return LinearSpec(modules, inputs, bias)

        return LayerSpec(
            attention_norm=f"{prefix}.input_layernorm.weight",
            qkv=linear("self_attn", hidden, qkv_bias, q_proj=q, k_proj=kv, v_proj=kv),
            out=linear("self_attn", q, out_bias, o_proj=hidden),
            mlp_norm=f"{prefix}.post_attention_layernorm.weight",
            gate_up=linear("mlp", hidden, mlp_bias, gate_proj=inner, up_proj=inner),
            down=linear("mlp", inner, mlp_bias, down_proj=hidden),
        )

    return DecoderSpec(
        architecture=config.get("model_type"),
        vocab_size=config.size("vocab_size"),
        hidden_size=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        max_context=max_context,
        layers=tuple(layer(f"model.layers.{index}") for index in range(depth)),
        ropes=(table,),
        activation=_ACTIVATIONS[activation_name],
        attention_scale=head_dim**-0.5,
        norm_eps=config.number("rms_norm_eps", 1e-6),
        tied=config.flag("tie_word_embeddings"),
    )


def sliding_layers(config: Config, default: Sequence[bool]) -> list[bool]:
    """Which layers have a window, by ``layer_types`` if the config has them."""
    kinds = config.get("layer_types")
    if kinds is None:
        return list(default)
    known = ("full_attention", "sliding_attention")
    if (
        not isinstance(kinds, list)
        or len(kinds) != len(default)
        or any(k not in known for k in kinds)
    ):
        config.refuse("layer_types", f"must be {' or '.join(known)} for each layer")
    return [kind == "sliding_attention" for kind in kinds]


def with_window(
    spec: DecoderSpec, window: int | None, sliding: Sequence[bool] | None = None
) -> DecoderSpec:
    """Give the sliding layers, by default all, a window."""
    layers = (
        replace(layer, window=window) if sliding is None or sliding[index] else layer
        for index, layer in enumerate(spec.layers)
    )
    return replace(spec, layers=tuple(layers))


def with_qk_norms(spec: DecoderSpec) -> DecoderSpec:
    layers = (
        replace(
            layer,
            q_norm=f"model.layers.{index}.self_attn.q_norm.weight",
            k_norm=f"model.layers.{index}.self_attn.k_norm.weight",
        )
        for index, layer in enumerate(spec.layers)
    )
    return replace(spec, layers=tuple(layers))
