"""A decoder's tensors under Llama's names, for runtimes that bring their own layers."""

from collections.abc import Iterator

import numpy as np

from edgekit._errors import InputError
from edgekit_converters.quantizers.formats import FloatMatrix
from edgekit_converters.text.float_model import Linear
from edgekit_converters.text.stored_model import StoredModel, Weight
from edgekit_zoo.spec import DecoderSpec


def family_of(spec: DecoderSpec) -> str:
    """By what the layers hold, so that Mistral and SmolVLM's decoder are Llamas too."""
    layer, rope = spec.layers[0], spec.ropes[0]
    unlike = {
        "norms after its blocks": layer.post_attention_norm,
        "a partly rotated head": 2 * len(rope.frequencies) != spec.head_dim,
        "YaRN or LongRoPE": rope.scale != 1 or rope.long_frequencies,
        "another activation": spec.activation != "silu",
        "biases beyond those of Q, K and V": layer.out.bias or layer.down.bias,
    }
    for feature in (feature for feature, present in unlike.items() if present):
        raise InputError(
            f"This target takes the layers of Llama, Qwen2 and Qwen3, and {spec.architecture} here "
            f"has {feature}. The cpu, coreml, executorch and litert targets take it."
        )
    return "qwen3" if layer.q_norm else "qwen2" if layer.qkv.bias else "llama"


def rope_base(spec: DecoderSpec) -> tuple[float, list[float] | None]:
    """A theta, and what its powers are divided by if they are not the frequencies themselves."""
    frequencies = np.array(spec.ropes[0].frequencies)
    theta = float((frequencies[0] / frequencies[1]) ** len(frequencies))
    factors = theta ** (-np.arange(len(frequencies)) / len(frequencies)) / frequencies
    return round(theta, 3), None if np.allclose(factors, 1, 1e-6, 0) else factors.tolist()


def tensors(model: StoredModel) -> Iterator[tuple[str, Weight]]:
    """Norms and biases are float matrices of one dimension."""
    spec = model.spec
    q, kv = spec.heads * spec.head_dim, spec.kv_heads * spec.head_dim

    def modules(block: str, linear: Linear, **widths: int) -> Iterator[tuple[str, Weight]]:
        start = 0
        for name, width in widths.items():
            rows = slice(start, start := start + width)
            yield f"{block}.{name}.weight", model.matrices[linear.name].part(rows)
            if linear.bias is not None:
                yield f"{block}.{name}.bias", FloatMatrix(linear.bias[rows])

    yield "model.embed_tokens.weight", model.matrices[model.embedding.name]
    for index, layer in enumerate(model.layers):
        prefix, inner = f"model.layers.{index}", layer.spec.down.inputs
        norms = {
            "input_layernorm": layer.attention_norm,
            "post_attention_layernorm": layer.mlp_norm,
            "self_attn.q_norm": layer.q_norm,
            "self_attn.k_norm": layer.k_norm,
        }
        for name, gain in norms.items():
            if gain is not None:
                yield f"{prefix}.{name}.weight", FloatMatrix(gain)
        yield from modules(f"{prefix}.self_attn", layer.qkv, q_proj=q, k_proj=kv, v_proj=kv)
        yield from modules(f"{prefix}.self_attn", layer.out, o_proj=spec.hidden_size)
        yield from modules(f"{prefix}.mlp", layer.gate_up, gate_proj=inner, up_proj=inner)
        yield from modules(f"{prefix}.mlp", layer.down, down_proj=spec.hidden_size)
    yield "model.norm.weight", FloatMatrix(model.head.norm)
    if not spec.tied:
        yield "lm_head.weight", model.matrices[model.head.linear.name]
