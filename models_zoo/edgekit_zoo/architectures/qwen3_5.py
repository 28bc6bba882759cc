"""Qwen3.5's text model: three layers of the gated delta rule for each one of gated attention."""

from dataclasses import replace

from edgekit_zoo.architectures.parts import Parts, text_model_of
from edgekit_zoo.blocks import (
    Attention,
    Convolution,
    GatedAttention,
    GroupedNorm,
    Layer,
    Recurrence,
    RecurrentMixer,
)
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.rope import rope_settings, rotary_share
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    if config.get("model_type") == "qwen3_5":
        return text_model_of(config, "qwen3_5_text", describe, tied=False)
    config.set_defaults(head_dim=256, num_key_value_heads=4, max_position_embeddings=32_768)
    config.ignore("mtp_num_hidden_layers")  # Those layers only guess ahead, and change no logits.
    if not config.flag("attn_output_gate", True):
        config.refuse("attn_output_gate")
    # For text, all three axes of the multimodal rope count the same positions.
    rope = {k: v for k, v in rope_settings(config, 10_000).items() if not k.startswith("mrope_")}
    share = rotary_share(config, rope, 0.25)
    parts = Parts(config, rope=rope, rotary_share=share, norm_offset=1)
    period, bias = config.size("full_attention_interval", 4), config.flag("attention_bias")
    is_delta = parts.layers_of_type("linear_attention", lambda index: (index + 1) % period != 0)

    def attention(index: int) -> Attention:
        plain = parts.attention(index, qkv_bias=bias, out_bias=bias, **parts.head_norms(index))
        queries, keys, values = plain.reader.widths
        stored, widths = (2 * queries, keys, values), (queries, keys, values, queries)
        reader = replace(plain.reader, widths=widths, module_rows=stored)
        return GatedAttention(**vars(replace(plain, reader=reader)))

    def layer(index: int) -> Layer:
        mixer = _delta_rule(config, parts, index) if is_delta[index] else attention(index)
        return parts.layer(index, mixer, parts.mlp(index))

    return parts.model(layer)


def _delta_rule(config: Config, parts: Parts, index: int) -> RecurrentMixer:
    module = f"model.layers.{index}.linear_attn"
    heads = config.size("linear_num_value_heads", 32)
    key_heads = config.size("linear_num_key_heads", 16)
    if heads % key_heads:
        config.refuse("linear_num_key_heads", f"does not divide the {heads} heads of values")
    if config.get("hidden_act", "silu") not in ("silu", "swish"):
        config.refuse("hidden_act")
    key_dim, value_dim = (config.size(f"linear_{of}_head_dim", 128) for of in ("key", "value"))
    recurrence = Recurrence(module, heads, key_heads, key_dim, value_dim, is_delta=True)
    inner, channels = heads * value_dim, sum(recurrence.widths)
    stored = {"z": inner, "qkv": channels, "b": heads, "a": heads}
    modules = {f"linear_attn.in_proj_{name}": rows for name, rows in stored.items()}
    reader = parts.linear(index, "in", parts.hidden, modules)
    return RecurrentMixer(
        replace(reader, widths=(inner, channels, 2 * heads), module_rows=reader.widths),
        parts.linear(index, "out", inner, {"linear_attn.out_proj": parts.hidden}),
        Convolution(f"{module}.conv1d", channels, config.size("linear_conv_kernel_dim", 4)),
        recurrence,
        GroupedNorm(f"{module}.norm", value_dim, heads, parts.epsilon, shares_gain=True),
        gates_before_norm=False,
    )
