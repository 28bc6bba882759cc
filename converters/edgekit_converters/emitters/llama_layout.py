"""A decoder's tensors under Llama's names, for runtimes that bring their own layers."""

from collections.abc import Iterator

import numpy as np

from edgekit.blocks import Branch, GatedMlp, Linear, RmsNorm
from edgekit.errors import InputError
from edgekit_converters.models.stored_decoder import StoredDecoder, Weight
from edgekit_converters.quantizers.formats import FloatMatrix
from edgekit_zoo.language_model import EMBEDDING, HEAD, LanguageModel


def family_of(spec: LanguageModel) -> str:
    """Names the family by what the layers hold, so that Mistral and SmolVLM's decoder are
    Llamas.
    """
    layer, attention, rope = spec.layers[0], spec.attentions[0], next(iter(spec.ropes), None)
    unlike = {
        "norms after its blocks": layer.mixer.post_norm,
        "a partly rotated head": not attention.rotates_whole_head,
        "YaRN or LongRoPE": rope and (rope.scale != 1 or rope.long_frequencies),
        "another activation": any(mlp.activation != "silu" for mlp in layer.find(GatedMlp)),
        "biases beyond those of Q, K and V": any(b.writer.has_bias for b in layer.find(Branch)),
    }
    for feature in (feature for feature, present in unlike.items() if present):
        raise InputError(
            f"This target takes the layers of Llama, Qwen2, Qwen3 and SmolLM3, and this "
            f"{spec.architecture} has {feature}. "
            "The cpu, coreml, executorch and litert targets take it."
        )
    if not all(attention.rope for attention in spec.attentions):
        return "smollm3"
    return "qwen3" if attention.q_norm else "qwen2" if attention.reader.has_bias else "llama"


def rope_base(spec: LanguageModel) -> tuple[float, list[float] | None]:
    """Returns a theta, and what its powers are divided by if they are not the frequencies
    themselves.
    """
    frequencies = np.array(spec.ropes[0].frequencies)
    theta = float((frequencies[0] / frequencies[1]) ** len(frequencies))
    factors = theta ** (-np.arange(len(frequencies)) / len(frequencies)) / frequencies
    return round(theta, 3), None if np.allclose(factors, 1, 1e-6, 0) else factors.tolist()


def tensors(model: StoredDecoder) -> Iterator[tuple[str, Weight]]:
    """Yields each tensor under its name in a Llama checkpoint.

    Norms and biases are float matrices of one dimension.
    """

    def modules(linear: Linear, prefix: str, *names: str) -> Iterator[tuple[str, Weight]]:
        for name, rows in zip(names, linear.pieces, strict=True):
            yield f"{prefix}.{name}_proj.weight", model.matrices[linear.name].part(rows)
            if linear.bias is not None:
                yield f"{prefix}.{name}_proj.bias", FloatMatrix(linear.bias[rows])

    yield EMBEDDING, model.matrices[model.embedding.table.name]
    for block in model.blocks:
        for norm in block.find(RmsNorm):
            yield f"{norm.module}.weight", FloatMatrix(norm.gain)
    for index, layer in enumerate(model.layers):
        attention, mlp = f"model.layers.{index}.self_attn", f"model.layers.{index}.mlp"
        yield from modules(layer.mixer.branch.reader, attention, "q", "k", "v")
        yield from modules(layer.mixer.branch.writer, attention, "o")
        yield from modules(layer.mlp.branch.reader, mlp, "gate", "up")
        yield from modules(layer.mlp.branch.writer, mlp, "down")
    if not model.spec.tied:
        yield HEAD, model.matrices[model.head.linear.name]
