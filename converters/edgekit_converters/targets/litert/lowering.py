"""From our modules to a ``.tflite`` file. It runs in a contained process."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

import litert_torch
import numpy as np
import torch
from litert_torch.quantize import pt2e_quantizer
from litert_torch.quantize.quant_config import QuantConfig
from torch import Tensor

from edgekit.blocks import Attention
from edgekit.common.arrays import Array
from edgekit.common.progress import report
from edgekit.engines.litert import library
from edgekit.errors import EdgekitError
from edgekit_converters.emitters import placement_fields
from edgekit_converters.emitters.pytorch.decoder import TorchDecoder
from edgekit_converters.emitters.pytorch.graph import TorchGraph
from edgekit_converters.models.stored_decoder import StoredDecoder, Weight
from edgekit_converters.quantizers.blocks import row_matrix
from edgekit_converters.quantizers.formats import BlockMatrix, FloatMatrix
from edgekit_converters.recipe import DecoderSettings
from edgekit_converters.targets.litert.weights import FlatModel

_STAGE = "Lowering to LiteRT"
_HIDDEN = -1e4  # It fits the float16 of a GPU delegate.


class _Graph(TorchGraph):
    takes_codes = False


def lower_graph(
    graph: Path,
    matrices: Mapping[str, BlockMatrix],
    wide_scales: Set[float],
    quant: str,
    integer_ports: bool,
    path: Path,
) -> dict[str, Any]:
    report(_STAGE, 0, 1)
    # In int8, an Ethos-U takes a hard swish whole, and XNNPACK only in its parts.
    module = _Graph(graph, matrices, has_hard_swish=quant != "w8a8" or integer_ports)
    config = None
    if quant == "w8a8":
        static = pt2e_quantizer.get_symmetric_quantization_config(is_per_channel=True)
        config = QuantConfig(pt2e_quantizer.PT2EQuantizer().set_global(static))
    litert_torch.convert(module, module.example, quant_config=config).export(str(path))
    flat = FlatModel(path)
    flat.respell_products_of_activations()
    flat.widen(wide_scales)
    if not integer_ports:
        flat.give_float_ports()
    if quant in ("f16", "w8"):
        flat.store(_as_half if quant == "f16" else _if_on_a_grid, integer_kernels=False)
    return _placed(flat, path)


def _as_half(rows: Array) -> Weight | None:
    fits = np.abs(rows).max() <= np.finfo(np.float16).max
    return FloatMatrix(rows.astype(np.float16)) if fits else None


def _if_on_a_grid(rows: Array) -> Weight | None:
    """Returns the int8 matrix that these floats came from, if they did.

    The converter has reordered our rounded weights, and may have scaled their rows.
    """
    matrix = row_matrix(rows)
    return matrix if (np.abs(matrix.weight - rows) <= 0.01 * matrix.scales).all() else None


class _Decoder(TorchDecoder):
    """It reads the cache, and gives the new entries for the caller to write into it."""

    def forward(
        self, token_ids: Tensor, first_slot: Tensor, logit_rows: Tensor, **caches: Tensor
    ) -> dict[str, Tensor]:
        count = len(token_ids)
        own = first_slot + torch.arange(count, dtype=torch.int32)
        slots = torch.arange(self.context, dtype=torch.int32)
        # A slot that is not yet written counts as a later position.
        past = torch.where(slots < first_slot, slots, 2 * self.context + count)
        distance = own[:, None] - torch.cat([past, own])
        masks = {}
        for window, group in {(a.window, a.heads // a.kv_heads) for a in self.spec.attentions}:
            seen = (distance >= 0) & (distance < window) if window else distance >= 0
            masks[window] = torch.where(seen, 0.0, _HIDDEN).repeat(group, 1)
        self._call = caches, masks, (new := dict[str, Tensor]())
        logits = self.logits(token_ids, own.clamp(max=self.context - 1), logit_rows)
        del self._call
        return {"logits": logits, **new}

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, attention: Attention) -> Tensor:
        (caches, masks, new), index = self._call, self.spec.cache_index(attention)
        keys = new[f"new_keys_{index}"] = keys.transpose(0, 1)
        values = new[f"new_values_{index}"] = values.transpose(0, 1)
        grouped = (queries * attention.scale).transpose(0, 1)
        grouped = grouped.reshape(attention.kv_heads, -1, attention.head_dim)
        scores = [torch.bmm(grouped, k.transpose(1, 2)) for k in (caches[f"keys_{index}"], keys)]
        shares = (torch.cat(scores, -1) + masks[attention.window]).softmax(-1)
        mixed = torch.bmm(shares[..., : self.context], caches[f"values_{index}"])
        mixed = mixed + torch.bmm(shares[..., self.context :], values)
        by_token = mixed.reshape(attention.heads, -1, attention.head_dim).transpose(0, 1)
        return by_token.reshape(-1, attention.writer.inputs)


def lower_decoder(model: StoredDecoder, settings: DecoderSettings, path: Path) -> dict[str, Any]:
    report(_STAGE, 0, 1)
    spec, module = model.spec, _Decoder(model, settings.context).eval()

    def example(tokens: int) -> dict[str, Tensor]:
        sizes = {"token_ids": tokens, "first_slot": 1, "logit_rows": 1}
        return {name: torch.zeros(size, dtype=torch.int32) for name, size in sizes.items()} | {
            f"{role}_{index}": torch.zeros(attention.kv_heads, settings.context, attention.head_dim)
            for index, attention in enumerate(spec.attentions)
            for role in ("keys", "values")
        }

    module(**example(1))
    converter = litert_torch.signature("decode", module, sample_kwargs=example(1))
    converter = converter.signature("prefill", module, sample_kwargs=example(settings.chunk))
    converter.convert().export(str(path))
    del converter, module

    flat = FlatModel(path)
    if settings.quant != "f32":
        ours = {_digest(matrix.weight): matrix for matrix in model.matrices.values()}
        integer_kernels = settings.quant in ("w8a8", "w4")
        found = flat.store(lambda rows: ours.get(_digest(rows)), integer_kernels=integer_kernels)
        if missing := len(ours) - len({id(matrix) for matrix in found}):
            raise EdgekitError(f"The converter changed {missing} matrices, so they stay float")
    return _placed(flat, path)


def _digest(rows: Array) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(rows, np.float32).data).digest()


def _placed(flat: FlatModel, path: Path) -> dict[str, Any]:
    """Writes the file, and finds which operators of its first signature XNNPACK takes.

    The interpreter lists its partitions after the rest.
    """
    flat.write(path)
    interpreter = library().Interpreter(str(path))
    interpreter.allocate_tensors()
    operators = interpreter._get_ops_details()
    pieces = [operator for operator in operators if operator["op_name"] == "DELEGATE"]
    originals = operators[: len(operators) - len(pieces)]
    maker_of = {tensor: op["index"] for op in originals for tensor in op["outputs"]}
    inside: set[int] = set()
    for piece in pieces:
        waiting, given = list(piece["outputs"]), set(piece["inputs"])
        while waiting:
            index = maker_of.get(waiting.pop())
            if index is not None and index not in inside:
                inside.add(index)
                waiting += set(originals[index]["inputs"]) - given
    outside = Counter(op["op_name"] for op in originals if op["index"] not in inside)
    every = (operator["op_name"] for operator in originals)
    return placement_fields(every, outside, len(pieces)) | {"settings": {"delegate": "xnnpack"}}
