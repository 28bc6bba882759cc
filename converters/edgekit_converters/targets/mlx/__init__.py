"""A folder that ``mlx-lm`` loads, in MLX's affine formats, with our rounding."""

import json
from collections.abc import Iterable, Iterator, Set
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from edgekit.bundle.manifest import Part, Port, StockRunner
from edgekit.common.arrays import Array
from edgekit_converters.emitters.checkpoint_tensors import tensors
from edgekit_converters.emitters.llama_layout import FEATURES, family_of
from edgekit_converters.models.formats import BlockMatrix, FloatMatrix, WeightGrid
from edgekit_converters.models.stored_decoder import StoredDecoder, Weight
from edgekit_converters.schemes.decoder import SCHEMES, DecoderConversion, laddered, rounded
from edgekit_converters.targets import Compiled, DecoderBackend, Target, cells
from edgekit_converters.targets.chat.tokenizer_config import (
    TOKENIZER_CONFIG,
    write_tokenizer_config,
)
from edgekit_converters.targets.decoder_traits import Formats, KeptState, Limits
from edgekit_converters.targets.mlx.config import check_model, config_of
from edgekit_converters.targets.mlx.families import FAMILIES
from edgekit_converters.targets.stateful import own_layers_part, stateful_compiler
from edgekit_converters.toolchains.stock_runners import MLX_LM
from edgekit_zoo.blocks import LayerNorm, Linear, Router
from edgekit_zoo.language_model import EMBEDDING

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_MACS_ON_A_CPU = 4e10  # A few minutes.
_ENCODER_FILE = "encoder.safetensors"
_GRIDS = [WeightGrid(bits, 64, affine=True) for bits in (4, 5, 6, 8)]


def packed(matrix: BlockMatrix) -> dict[str, Array]:
    """Packs a matrix as MLX stores it.

    A row's unsigned codes follow each other bit by bit, lowest first.
    """
    assert matrix.offsets is not None
    middle = 1 << matrix.bits - 1
    codes = matrix.rows.view(np.uint8) + np.uint8(middle)
    bits = np.unpackbits(codes[..., None], axis=2, count=matrix.bits, bitorder="little")
    return {
        "weight": np.packbits(bits.reshape(len(codes), -1), axis=1, bitorder="little").view("u4"),
        "scales": matrix.scales.astype(np.float16),
        "biases": (matrix.offsets - middle * matrix.scales).astype(np.float16),
    }


def _save(
    path: Path,
    named: Iterable[tuple[str, Weight]],
    singles: Set[str] = frozenset(),
    experts: int = 1,
) -> dict[str, Any]:
    """Returns each quantized module's grid. Floats are float16, but for the ``singles``."""
    arrays, grids = dict[str, Array](), {}
    for name, matrix in named:
        floats = np.float32 if name in singles else np.float16
        if isinstance(matrix, BlockMatrix):
            module = name.removesuffix(".weight")
            for kind, values in packed(matrix).items():
                arrays[f"{module}.{kind}"] = values if kind == "weight" else values.astype(floats)
            grids[module] = {"group_size": matrix.codes.shape[2], "bits": matrix.bits}
        else:
            arrays[name] = np.ascontiguousarray(matrix.weight, floats)
    for name, values in arrays.items():
        if ".switch_mlp." in name:
            arrays[name] = values.reshape(experts, -1, values.shape[1])
        elif name.endswith((".conv.weight", ".conv1d.weight")):
            arrays[name] = values[..., None]
    save_file(arrays, path, {"format": "mlx"})
    return grids


def _write_decoder(job: DecoderConversion, model: StoredDecoder, folder: Path) -> dict[str, Any]:
    family = family_of(model.spec)
    named = tensors(model, with_offsets=family == "qwen3_5")
    if family in FAMILIES:
        named = FAMILIES[family](model.spec).arranged(named, model)
    singles = {name for name in named if name.endswith(("A_log", "expert_bias"))}
    # Gemma's residual stream overflows float16, and mlx-lm would clip it. Every later value takes
    # the type of the embedding and of the norms.
    if family.startswith("gemma"):
        singles |= {name for name in named if name == EMBEDDING or "norm" in name}
    experts = max((router.experts for router in model.spec.find(Router)), default=1)
    grids = _save(folder / _WEIGHTS, named.items(), singles, experts)
    (folder / _CONFIG).write_text(json.dumps(config_of(job, grids)), encoding="utf-8")
    write_tokenizer_config(job.checkpoint.tokenizer_files, folder)
    return own_layers_part("mlx", "mlx", [_CONFIG, _WEIGHTS, TOKENIZER_CONFIG])


def _add_encoder(decoder: Compiled, job: DecoderConversion, folder: Path) -> Compiled:
    """Adds the picture encoder, in 8 bits if the decoder is quantized at all."""
    spec, records = job.model.spec.encoder, []
    assert spec is not None
    half = SCHEMES["f16"](job)
    inner = half if job.settings.quant == "f16" else rounded(_GRIDS[-1], job)

    def named() -> Iterator[tuple[str, Weight]]:
        for block in job.model.encoder_blocks("Packing the encoder"):
            for linear in block.find(Linear):
                matrix = (half if linear.name == "encoder.patches" else inner)(linear)
                assert isinstance(matrix, Weight)
                records.append(matrix.record(linear.name))
                yield f"{linear.name}.weight", matrix
                if linear.bias is not None:
                    yield f"{linear.name}.bias", FloatMatrix(linear.bias)
            for norm in block.find(LayerNorm):
                yield f"{norm.name}.weight", FloatMatrix(norm.gain)
                yield f"{norm.name}.bias", FloatMatrix(norm.bias)

    _save(folder / _ENCODER_FILE, named())
    sizes = {"patch": spec.patch_size, "heads": spec.heads, "shuffle": spec.shuffle}
    sizes |= {"layers": spec.layers}
    tile: list[int | str] = [1, 3, spec.tile_size, spec.tile_size]
    tokens: list[int | str] = [spec.tokens, spec.token_size]
    part = Part(
        name="encoder",
        inputs=[Port(name="pixels", role="pixels", dtype="float32", shape=tile)],
        outputs=[Port(name="embeddings", role="embeddings", dtype="float32", shape=tokens)],
        verification="unverified",
        settings={key: str(value) for key, value in {**sizes, "epsilon": spec.epsilon}.items()},
        **own_layers_part("mlx", "mlx", [_ENCODER_FILE]),
    )
    return decoder.with_encoder(part, records)


TARGET = Target(
    name="mlx",
    devices="Macs with Apple silicon",
    file=".safetensors",
    cells=cells("executed", text=("w8", "w4", "f16")),
    text=DecoderBackend(
        stateful_compiler(_write_decoder, StockRunner(name=MLX_LM)),
        check=check_model,
        features=FEATURES,
        add_encoder=_add_encoder,
        own_layers=True,
        formats=Formats(
            schemes={"w8": partial(rounded, _GRIDS[-1]), "w4": partial(laddered, _GRIDS)},
            defaults={"chunk": 512, "max_wide_share": 0.24},
            idle={"block_size", "inner_mix"},
        ),
        state=KeptState(
            slides=lambda spec: family_of(spec) in ("gemma3", "gemma4"), kinds={"full", "recurrent"}
        ),
        limits=Limits(
            fixed_context=lambda spec: any(rope.long_frequencies for rope in spec.ropes),
            tokens_to_verify=lambda parameters: _MACS_ON_A_CPU / parameters,
        ),
    ),
    runtimes=("mlx",),
    modules=("mlx", "mlx_lm"),
    toolchain="MLX",
)
