"""A folder that ``mlx-lm`` loads, in MLX's affine formats, with our rounding."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from edgekit.blocks import LayerNorm, Linear
from edgekit.bundle.manifest import Part, Port
from edgekit.common.arrays import Array
from edgekit_converters.emitters.llama_layout import family_of, rope_base, tensors
from edgekit_converters.models.stored_decoder import StoredDecoder, Weight
from edgekit_converters.quantizers.formats import BlockMatrix, FloatMatrix, WeightGrid
from edgekit_converters.schemes.decoder import SCHEMES, DecoderConversion, laddered, rounded
from edgekit_converters.targets import Compiled, Target, cells
from edgekit_converters.targets.stateful import own_layers_part, stateful_backend

_FILES = ["config.json", "model.safetensors", "tokenizer_config.json"]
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


def _save(path: Path, named: Iterable[tuple[str, Weight]]) -> dict[str, Any]:
    """Returns each quantized module's grid."""
    arrays, grids = dict[str, Array](), {}
    for name, matrix in named:
        if isinstance(matrix, BlockMatrix):
            module = name.removesuffix(".weight")
            arrays |= {f"{module}.{kind}": values for kind, values in packed(matrix).items()}
            grids[module] = {"group_size": matrix.codes.shape[2], "bits": matrix.bits}
        else:
            arrays[name] = np.ascontiguousarray(matrix.weight, np.float16)
    save_file(arrays, path, {"format": "mlx"})
    return grids


def _config(job: DecoderConversion, grids: dict[str, Any]) -> dict[str, Any]:
    spec = job.model.spec
    attention, (theta, factors) = spec.attentions[0], rope_base(spec)
    config = {
        "model_type": family_of(spec),
        "vocab_size": spec.vocab_size,
        "hidden_size": spec.hidden_size,
        "intermediate_size": spec.layers[0].mlp.branch.writer.inputs,
        "num_hidden_layers": len(spec.layers),
        "num_attention_heads": attention.heads,
        "num_key_value_heads": attention.kv_heads,
        "head_dim": attention.head_dim,
        "max_position_embeddings": spec.unwindowed_context,
        "rms_norm_eps": spec.final_norm.epsilon,
        "rope_theta": job.checkpoint.rope["rope_theta"] if factors else theta,
        "rope_scaling": job.checkpoint.rope if factors else None,
        "tie_word_embeddings": spec.tied,
        "eos_token_id": job.checkpoint.stop_ids,
    }
    if config["model_type"] == "smollm3":
        config["no_rope_layers"] = [int(bool(each.rope)) for each in spec.attentions]
    if grids:
        config["quantization"] = {**min(grids.values(), key=lambda grid: grid["bits"]), **grids}
    return config


def _write_decoder(job: DecoderConversion, model: StoredDecoder, folder: Path) -> dict[str, Any]:
    files = job.checkpoint.tokenizer_files
    config, weights, tokenizer = (folder / name for name in _FILES)
    config.write_text(json.dumps(_config(job, _save(weights, tensors(model)))), encoding="utf-8")
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": files.chat_template}
    tokenizer.write_text(json.dumps(settings | files.special_tokens), encoding="utf-8")
    return own_layers_part("mlx", "mlx", _FILES)


def _add_encoder(decoder: Compiled, job: DecoderConversion, folder: Path) -> Compiled:
    """It has 8 bits if the decoder is quantized at all."""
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
    text=stateful_backend(
        _write_decoder,
        check=family_of,
        schemes={"w8": partial(rounded, _GRIDS[-1]), "w4": partial(laddered, _GRIDS)},
        defaults={"chunk": 512, "max_wide_share": 0.24},
        idle={"block_size", "inner_mix"},
        add_encoder=_add_encoder,
        own_layers=True,
        tokens_to_verify=lambda parameters: _MACS_ON_A_CPU / parameters,
    ),
    runtimes=("mlx",),
    modules=("mlx", "mlx_lm"),
    toolchain="MLX",
)
