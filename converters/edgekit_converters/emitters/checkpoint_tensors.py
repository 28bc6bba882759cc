"""A decoder's stored weights under their checkpoint's names, for a runtime with its own layers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgekit.common.arrays import Array
from edgekit_converters.models.formats import BlockMatrix, FloatMatrix
from edgekit_converters.models.stored_decoder import StoredDecoder, Weight
from edgekit_zoo.blocks import (
    Block,
    Convolution,
    Experts,
    GatedAttention,
    GroupedNorm,
    Linear,
    PerLayerEmbedding,
    Recurrence,
    RmsNorm,
    ScaledLayer,
    UnitNorm,
)
from edgekit_zoo.language_model import EMBEDDING, HEAD

Tensors = dict[str, Weight]
#: The names of experts' matrices have this in them. Their rows are one expert's after another's.
EXPERTS = ".experts."


def tensors(model: StoredDecoder, *, with_offsets: bool) -> Tensors:
    """Returns every tensor. Constant factors stay folded in, except those of per-layer embeddings.

    Gemma's checkpoint stores each gain less one: ``with_offsets`` says that the runtime expects
    that one to be added already.
    """
    named: Tensors = {EMBEDDING: model.matrices[model.embedding.table.name]}
    for block in (inner for outer in model.blocks for inner in outer.find(Block)):
        named |= {name: FloatMatrix(values) for name, values in _floats(block, with_offsets)}
    for index, layer in enumerate(model.layers):
        named |= _matrices(layer, model, f"model.layers.{index}")
    named |= _per_layer_tables(model)
    return named if model.spec.tied else named | {HEAD: model.matrices[model.head.linear.name]}


def _floats(block: Block, with_offsets: bool) -> Iterator[tuple[str, Array]]:
    if isinstance(block, RmsNorm) and not isinstance(block, UnitNorm):
        yield f"{block.module}.weight", block.gain - np.float32(0 if with_offsets else block.offset)
    elif isinstance(block, GroupedNorm):
        yield f"{block.module}.weight", block.gain[: block.size if block.shares_gain else None]
    elif isinstance(block, Convolution):
        yield f"{block.module}.weight", block.taps.T.copy()
        if block.bias is not None:
            yield f"{block.module}.bias", block.bias
    elif isinstance(block, Recurrence):
        yield f"{block.module}.dt_bias", block.step_bias
        yield f"{block.module}.A_log", np.log(block.rate)
        if not block.is_delta:
            yield f"{block.module}.D", block.skip
    elif isinstance(block, ScaledLayer):
        yield block.factor_tensor, np.array([block.factor], np.float32)


def _matrices(layer: Block, model: StoredDecoder, prefix: str) -> Tensors:
    named: Tensors = {}
    orders = {a.reader.name: np.argsort(a.checkpoint_rows) for a in layer.find(GatedAttention)}
    of_all_layers = {m.name for e in layer.find(PerLayerEmbedding) for m in (e.table, e.projection)}
    for linear in layer.find(Linear):
        if linear.experts > 1 or linear.name in of_all_layers:
            continue
        for module, stored in linear.rows_by_module.items():
            rows = orders[linear.name][stored] if linear.name in orders else stored
            named[f"{module}.weight"] = model.matrices[linear.name].part(rows)
            if linear.bias is not None:
                named[f"{module}.bias"] = FloatMatrix(linear.bias[rows])
    for experts in layer.find(Experts):
        gate, up = (
            model.matrices[experts.reader.name].part(rows) for rows in experts.reader.pieces
        )
        by_role = {"gate": gate, "up": up, "down": model.matrices[experts.writer.name]}
        named |= {f"{prefix}{EXPERTS}{role}_proj.weight": m for role, m in by_role.items()}
        named[f"{experts.router.module}.weight"] = FloatMatrix(experts.router.weight)
        if experts.router.bias_tensor:
            named[experts.router.bias_tensor] = FloatMatrix(experts.router.bias)
    return named


def _per_layer_tables(model: StoredDecoder) -> Tensors:
    blocks = [block for layer in model.layers for block in layer.find(PerLayerEmbedding)]
    if not blocks:
        return {}

    def unfolded(linear: Linear) -> Weight:
        return scaled(model.matrices[linear.name], 1 / linear.factors[0][1])

    first, norm = blocks[0], blocks[0].projection_norm
    # Each layer's share of the projection may have its own number of bits.
    projection = np.concatenate([unfolded(block.projection).weight for block in blocks])
    return {
        f"{first.table.modules[0]}.weight": _side_by_side([unfolded(b.table) for b in blocks]),
        f"{first.projection.modules[0]}.weight": FloatMatrix(projection.astype(np.float16)),
        f"{norm.module}.weight": FloatMatrix(norm.gain / np.float32(norm.factor)),
    }


def scaled(matrix: Weight, factor: float) -> Weight:
    if isinstance(matrix, FloatMatrix):
        return FloatMatrix((matrix.weight * np.float32(factor)).astype(matrix.weight.dtype))
    offsets = None if matrix.offsets is None else matrix.offsets * np.float32(factor)
    return replace(matrix, scales=matrix.scales * np.float32(factor), offsets=offsets)


def _side_by_side(matrices: Sequence[Weight]) -> Weight:
    """Joins matrices side by side. All must have one format, with no padding."""

    def joined(field: str) -> Array:
        return np.concatenate([getattr(matrix, field) for matrix in matrices], axis=1)

    if not isinstance(first := matrices[0], BlockMatrix):
        return FloatMatrix(joined("weight"))
    offsets = None if first.offsets is None else joined("offsets")
    inputs = first.inputs * len(matrices)
    return BlockMatrix(joined("codes"), joined("scales"), first.bits, inputs, offsets=offsets)


def renamed(named: Tensors, replacements: Mapping[str, str]) -> Tensors:
    """Applies each regular expression's replacement, in order, to every name."""
    for pattern, replacement in replacements.items():
        named = {re.sub(pattern, replacement, name): matrix for name, matrix in named.items()}
    return named


def with_split_mlps(named: Tensors, module: str) -> Tensors:
    """Turns Granite 4's shared MLP, whose gate and inputs are one matrix, into Llama's three."""
    for name in [name for name in named if name.endswith("shared_mlp.input_linear.weight")]:
        prefix, matrix = name.removesuffix("shared_mlp.input_linear.weight"), named.pop(name)
        half = matrix.record("").shape[0] // 2
        named[f"{prefix}{module}.gate_proj.weight"] = matrix.part(slice(half))
        named[f"{prefix}{module}.up_proj.weight"] = matrix.part(slice(half, None))
    return renamed(named, {r"shared_mlp\.output_linear": f"{module}.down_proj"})


def with_table_scaled(named: Tensors, model: StoredDecoder) -> Tensors:
    """Folds the embedding's factor into its table. For a tied head, the last norm takes it out."""
    factor, norm = model.spec.embedding_scale, f"{model.head.norm.module}.weight"
    undone = {norm: scaled(named[norm], 1 / factor)} if model.spec.tied else {}
    return named | undone | {EMBEDDING: scaled(named[EMBEDDING], factor)}
