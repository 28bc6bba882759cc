"""A decoder as one of the families that llama.cpp and mlx-lm have their own layers for."""

from collections.abc import Iterator, Mapping

import numpy as np

from edgekit.blocks import Branch, GatedAttention, GatedMlp, Linear, RmsNorm
from edgekit.bundle.manifest import Rope
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit_converters.models.stored_decoder import StoredDecoder, Weight
from edgekit_converters.quantizers.formats import FloatMatrix
from edgekit_zoo.language_model import EMBEDDING, HEAD, LanguageModel


def refuse_features(spec: LanguageModel, features: Mapping[str, object]) -> None:
    """Raises for the first of these that the model has."""
    for feature in (feature for feature, present in features.items() if present):
        raise InputError(
            f"This target's runtime has its own layers, and none with {feature}, which this "
            f"{spec.architecture} has. The cpu target takes it."
        )


def family_of(spec: LanguageModel) -> str:
    """Names the family by what the layers hold, so that Mistral and SmolVLM's decoder are
    Llamas.
    """
    layer, attention, rope = spec.layers[0], spec.attentions[0], next(iter(spec.ropes), None)
    is_gemma, is_fused = layer.mixer.post_norm is not None, len(attention.reader.modules) == 1
    activation = "gelu_tanh" if is_gemma else "silu"
    unlike = {
        "a cap on the logits": spec.logit_softcap,
        "a gate on attention": isinstance(attention, GatedAttention),
        "norms after its branches but none on its heads": is_gemma and not attention.q_norm,
        "one matrix for its MLP's gate and inputs": len(mlp_of(spec).reader.modules)
        == 1
        != len(attention.reader.modules),
        "a partly rotated head": not (attention.rotates_whole_head or is_fused),
        "YaRN or LongRoPE": rope and not is_fused and (rope.scale != 1 or rope.long_frequencies),
        "this activation": mlp_of(spec).activation != activation,
        "biases beyond those of Q, K and V": any(b.writer.has_bias for b in layer.find(Branch)),
    }
    refuse_features(spec, unlike)
    if is_gemma or is_fused:
        return "gemma3" if is_gemma else "phi3"
    if spec.embedding_scale != 1 or attention.scale != attention.head_dim**-0.5:
        return "granite"
    if not all(attention.rope for attention in spec.attentions):
        return "smollm3"
    return "qwen3" if attention.q_norm else "qwen2" if attention.reader.has_bias else "llama"


def mlp_of(spec: LanguageModel) -> GatedMlp:
    return next(spec.layers[0].find(GatedMlp))


def global_period(spec: LanguageModel) -> int | None:
    """Returns ``n`` if every n-th layer sees all tokens, and only the others have a window."""
    is_global = [attention.window is None for attention in spec.attentions]
    period = [*is_global, True].index(True) + 1
    is_periodic = is_global == [n % period == 0 for n in range(1, len(is_global) + 1)]
    return period if is_periodic else None


def local_and_global_ropes(spec: LanguageModel) -> tuple[Rope, Rope]:
    by_kind = {a.window is None: a.rope for a in spec.attentions if a.rope}
    return by_kind.get(False, spec.ropes[0]), by_kind.get(True, spec.ropes[0])


def theta_of(frequencies: list[float]) -> float:
    """Returns the base of the first two frequencies, which scaling leaves in proportion."""
    return round(float((frequencies[0] / frequencies[1]) ** len(frequencies)), 3)


def stretch_of(frequencies: list[float], theta: float) -> Array:
    """Returns what theta's powers are divided by to give these frequencies."""
    return np.asarray(theta ** (-np.arange(len(frequencies)) / len(frequencies)) / frequencies)


def is_even(stretch: Array, factor: float = 1) -> bool:
    return bool(np.allclose(stretch, factor, 1e-6, 0))


def tensors(model: StoredDecoder, *, with_offsets: bool) -> Iterator[tuple[str, Weight]]:
    """Yields each tensor under its name in the checkpoint.

    Norms and biases are float matrices of one dimension. Gemma's checkpoint stores each gain less
    one: ``with_offsets`` says that the runtime expects that one to be added already.
    """

    gated = (block for block in model.spec.attentions if isinstance(block, GatedAttention))
    orders = {block.reader.name: np.argsort(block.checkpoint_rows) for block in gated}

    def modules(linear: Linear) -> Iterator[tuple[str, Weight]]:
        for module, stored in linear.rows_by_module.items():
            rows = orders[linear.name][stored] if linear.name in orders else stored
            yield f"{module}.weight", model.matrices[linear.name].part(rows)
            if linear.bias is not None:
                yield f"{module}.bias", FloatMatrix(linear.bias[rows])

    yield EMBEDDING, model.matrices[model.embedding.table.name]
    for block in model.blocks:
        for norm in block.find(RmsNorm):
            yield (
                f"{norm.module}.weight",
                FloatMatrix(norm.gain - np.float32(0 if with_offsets else norm.offset)),
            )
    for layer in model.layers:
        for linear in layer.find(Linear):
            yield from modules(linear)
    if not model.spec.tied:
        yield HEAD, model.matrices[model.head.linear.name]
