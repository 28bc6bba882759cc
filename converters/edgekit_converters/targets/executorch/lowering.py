"""From our modules to ``.pte`` programs. It runs in a contained process."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import executorch.extension.llm.custom_ops.custom_ops  # Registers the attention operators.
import executorch.kernels.quantized  # noqa: F401
import numpy as np
import torch
import torchao.quantization.quant_primitives  # noqa: F401
from executorch import exir
from executorch.exir.passes.sym_shape_eval_pass import ConstraintBasedSymShapeEvalPass
from torch import Tensor
from torch.nn import functional

from edgekit.bundle.text import Text
from edgekit.common.arrays import Array
from edgekit.common.progress import report
from edgekit_converters.emitters import placement_fields
from edgekit_converters.emitters.pytorch.constants import WithConstants
from edgekit_converters.emitters.pytorch.decoder import TorchDecoder
from edgekit_converters.emitters.pytorch.graph import QDQ, TorchGraph
from edgekit_converters.models.formats import BlockMatrix
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_converters.targets.executorch.shared_table import store_once
from edgekit_zoo.blocks import Attention, Linear

_AO = torch.ops.torchao
_BOOKKEEPING = ("getitem", "executorch_call_delegate", "sym_size", "_assert", "ge", "le", "alloc")


def _integer_product(
    module: WithConstants,
    name: str,
    matrix: BlockMatrix,
    inputs: Tensor,
    bias: Tensor | None,
    delegate: str,
) -> Tensor:
    """Writes a quantized product with torchao's operators.

    Core ML alone takes the inputs as floats.
    """
    scales, half = matrix.row_scales, 1 << matrix.bits - 1
    block = [1, matrix.inputs // scales.shape[1]]
    zeros = np.zeros_like(scales, "i1")
    grid = module.constant((name, "scales"), scales), module.constant((name, "zeros"), zeros)
    codes = module.constant((name, "codes"), lambda: matrix.rows)
    weight = _AO.dequantize_affine(codes, block, *grid, torch.int8, -half, half - 1)
    if delegate != "coreml":
        token, limits = [*[1] * (inputs.ndim - 1), matrix.inputs], (torch.int8, -128, 127)
        least = torch.finfo(torch.float32).eps
        found = _AO.choose_qparams_affine(
            inputs, "ASYMMETRIC", token, *limits, least, torch.float32, torch.int8
        )
        inputs = _AO.quantize_affine(inputs, token, *found, *limits)
        inputs = _AO.dequantize_affine(inputs, token, *found, *limits)
    return functional.linear(inputs, weight, bias)


def _as_xnnpack_stores(matrix: BlockMatrix) -> Array:
    """With equal bytes, a tied embedding and the head can share them in the file."""
    if matrix.bits == 8:
        return matrix.rows
    unsigned = (matrix.rows + 8).view(np.uint8)
    return unsigned[:, 0::2] | unsigned[:, 1::2] << 4


class _Graph(TorchGraph):
    def __init__(self, path: Path, matrices: Mapping[str, BlockMatrix], delegate: str) -> None:
        self.delegate = delegate
        super().__init__(path, matrices)

    def product(
        self, name: str, matrix: BlockMatrix, inputs: Tensor, bias: Tensor | None
    ) -> Tensor:
        return _integer_product(self, name, matrix, inputs, bias, self.delegate)


class _Decoder(TorchDecoder):
    """Turning heads takes slices, which end a partition.

    A float product could swap the halves without them. But on x86, attention is three times as
    slow on a thread whose last kernel was XNNPACK's float product.
    """

    def __init__(self, model: StoredDecoder, context: int, delegate: str) -> None:
        super().__init__(model, context)
        self.delegate = delegate
        for index, attention in enumerate(model.spec.attentions):
            for role in ("keys", "values"):
                cache = torch.zeros(1, context, attention.kv_heads, attention.head_dim)
                self.register_buffer(f"{role}_{index}", cache, persistent=False)

    def forward(self, tokens: Tensor, first_slot: Tensor) -> Tensor:
        """Gives the logits ``[1, vocabulary]`` of the last of the tokens ``[1, n]``."""
        self._start, count = first_slot[0].item(), tokens.shape[1]
        torch._check(self._start >= 0)
        last_row = torch.full((1,), count - 1)
        logits = self.logits(tokens.reshape(-1), first_slot + torch.arange(count), last_row)
        del self._start
        return logits

    def product(self, name: str, inputs: Tensor, bias: Tensor | None) -> Tensor:
        if isinstance(matrix := self.model.matrices[name], BlockMatrix):
            return _integer_product(self, name, matrix, inputs, bias, self.delegate)
        return super().product(name, inputs, bias)

    def project(self, x: Tensor, linear: Linear) -> list[Tensor]:
        """A slice of a dynamic shape would end a partition, so here the matrix is cut."""
        matrices, made = self.model.matrices, []
        for rows in linear.pieces:
            name = f"{linear.name} from {rows.start}"
            matrices[name] = matrices[linear.name].part(rows)
            bias = None if linear.bias is None else linear.bias[rows]
            made.append(self.linear(x, replace(linear, name=name, bias=bias)))
        return made

    def look_up(self, ids: Tensor, table: Linear) -> Tensor:
        name = table.name
        if not isinstance(matrix := self.model.matrices[name], BlockMatrix):
            return super().look_up(ids, table)
        codes = self.constant((name, "table"), lambda: _as_xnnpack_stores(matrix))
        scales = self.constant((name, "table scales"), matrix.row_scales.astype(np.float16))
        lookup, half = (QDQ.embedding_byte, 128) if matrix.bits == 8 else (QDQ.embedding_4bit, 8)
        rows: Tensor = lookup.dtype(codes, scales, None, -half, half - 1, ids, dtype=torch.float32)
        if matrix.bits == 8:
            return rows
        # This kernel reads a byte's high half first, and XNNPACK its low half.
        return rows.index_select(1, self.constant("pairs", np.arange(table.inputs) ^ 1))

    def mean_square(self, x: Tensor) -> Tensor:
        """XNNPACK has no mean along this axis."""
        width = x.shape[-1]
        return functional.linear(x * x, self.constant(width, np.full((1, width), 1 / width, "f4")))

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, attention: Attention) -> Tensor:
        """These kernels write the cache in place, and read only the slots that are in use."""
        index = self.spec.cache_index(attention)
        caches = getattr(self, f"keys_{index}"), getattr(self, f"values_{index}")

        def batched(heads: Tensor) -> Tensor:
            return heads.reshape(1, -1, *heads.shape[1:])

        for entries, cache in zip((keys, values), caches, strict=True):
            torch.ops.llama.update_cache(batched(entries), cache, self._start)
        causal = None, 0.0, True, attention.scale
        mixed: Tensor = torch.ops.llama.custom_sdpa(batched(queries), *caches, self._start, *causal)
        return mixed.reshape(-1, attention.writer.inputs)


def _partitioners(delegate: str) -> list[Any]:
    if delegate == "vulkan":
        from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

        return [VulkanPartitioner()]
    if delegate == "coreml":
        import coremltools
        from executorch.backends.apple.coreml.compiler import CoreMLBackend
        from executorch.backends.apple.coreml.partition import CoreMLPartitioner

        # Core ML's float16 would overflow where nothing here could see it.
        specs = CoreMLBackend.generate_compile_specs(
            minimum_deployment_target=coremltools.target.iOS18,
            compute_precision=coremltools.precision.FLOAT32,
        )
        return [CoreMLPartitioner(compile_specs=specs, take_over_mutable_buffer=False)]
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    return [XnnpackPartitioner()]


def _operators(graph: torch.fx.Graph) -> Counter[str]:
    names = (getattr(n.target, "__name__", "") for n in graph.nodes if n.op == "call_function")
    bare = (name.removeprefix("aten.") for name in names if "." in name)
    return Counter(name.rpartition(".")[0] for name in bare if not name.startswith(_BOOKKEEPING))


def _lower(
    paths: Mapping[str, Path],
    export: Callable[[str], Any],
    constants: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Returns the placement of the first. Each of the ``constants`` becomes a method."""
    placements = []
    for done, (delegate, path) in enumerate(paths.items()):
        report("Lowering to ExecuTorch", done, len(paths))
        program = export(delegate)
        program.graph.eliminate_dead_code()
        operators = _operators(program.graph)
        lowered = exir.to_edge_transform_and_lower(
            program,
            partitioner=_partitioners(delegate),
            constant_methods=constants,
            compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
        )
        graph = lowered.exported_program().graph
        partitions = sum(node.name.startswith("executorch_call_delegate") for node in graph.nodes)
        placements.append(placement_fields(operators, _operators(graph), partitions))
        config = exir.ExecutorchBackendConfig(sym_shape_eval_pass=ConstraintBasedSymShapeEvalPass())
        with path.open("wb") as file:
            lowered.to_executorch(config).write_to_file(file)
    return placements[0]


def lower_graph(
    paths: Mapping[str, Path], graph: Path, matrices: Mapping[str, BlockMatrix]
) -> dict[str, Any]:
    def export(delegate: str) -> Any:
        module = _Graph(graph, matrices, delegate)
        return torch.export.export(module, module.example)

    return _lower(paths, export)


def lower_decoder(
    paths: Mapping[str, Path], model: StoredDecoder, text: Text, start_id: int, stop_ids: list[int]
) -> dict[str, Any]:
    context = text.context_length
    longest = max(min(text.chunk, context), 2)
    tokens = torch.export.Dim("tokens", min=1, max=longest)
    example = torch.zeros(1, 2, dtype=torch.int64), torch.zeros(1, dtype=torch.int64)

    def export(delegate: str) -> Any:
        module = _Decoder(model, context, delegate).eval()
        module(*example)
        return torch.export.export(module, example, dynamic_shapes=({1: tokens}, None))

    constants = {
        "get_max_seq_len": longest,
        "get_max_context_len": context,
        "get_vocab_size": text.vocab_size,
        "get_bos_id": start_id,
        "get_eos_ids": stop_ids,
        "use_kv_cache": True,
        "use_sdpa_with_kv_cache": True,
        "enable_dynamic_shape": True,
    }
    placed = _lower(paths, export, constants)
    if model.spec.tied:
        table = model.matrices[model.embedding.table.name]
        stored = _as_xnnpack_stores(table) if isinstance(table, BlockMatrix) else table.weight
        store_once(paths["xnnpack"], stored.tobytes())
    return placed
