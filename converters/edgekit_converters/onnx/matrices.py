"""Packing each matrix format for ONNX Runtime's CPU kernels."""

import math
from typing import Protocol

import ml_dtypes
import numpy as np
import onnx_ir as ir

from edgekit._arrays import Array
from edgekit_converters.onnx.builder import CONTRIB, Builder
from edgekit_converters.quantizers.formats import BlockMatrix, FloatMatrix, Matrix, StaticMatrix

_INT8_ARITHMETIC = 4  # MatMulNBits' accuracy_level.
_UNSIGNED_ZERO = 128


def multiply(graph: Builder, matrix: Matrix, inputs: ir.Value, bias: Array | None) -> ir.Value:
    """``inputs`` is ``[1, tokens, channels]``. A bias stays in float, so it cannot overflow."""
    graph.macs_per_token += math.prod(matrix.record("").shape)
    added = None if bias is None else graph.constant(bias)
    if isinstance(matrix, StaticMatrix):
        return _static_product(graph, matrix, inputs, added)
    if isinstance(matrix, BlockMatrix):
        return _BlockTable(graph, matrix).multiply(inputs, added)
    product = graph.op("MatMul", inputs, graph.constant(matrix.weight.T))
    return product if added is None else graph.op("Add", product, added)


def _static_product(
    graph: Builder, matrix: StaticMatrix, inputs: ir.Value, bias: ir.Value | None
) -> ir.Value:
    scale = graph.constant(matrix.activation_scale, np.float32)
    zero = graph.constant(_UNSIGNED_ZERO, np.uint8)
    product = graph.op(
        f"{CONTRIB}.MatMulIntegerToFloat",
        graph.op("QuantizeLinear", inputs, scale, zero),
        graph.constant(matrix.codes.T),
        scale,
        graph.constant(matrix.scales),
        zero,
        graph.weight_zero_point(),
        bias,
    )
    if not len(matrix.hot_channels):
        return product
    hot = graph.op("Gather", inputs, graph.constant(matrix.hot_channels), axis=-1)
    return graph.op("Add", product, hot_product(graph, matrix, hot))


def hot_product(graph: Builder, matrix: StaticMatrix, hot_inputs: ir.Value) -> ir.Value:
    graph.macs_per_token += matrix.hot_weight.size
    return graph.op("MatMul", hot_inputs, graph.constant(matrix.hot_weight.T))


class Table(Protocol):
    """A matrix stored once, which can be both the embedding and the head."""

    def look_up(self, ids: ir.Value) -> ir.Value: ...

    def multiply(self, inputs: ir.Value) -> ir.Value: ...


def table(graph: Builder, matrix: Matrix) -> Table:
    assert not isinstance(matrix, StaticMatrix)
    return (
        _BlockTable(graph, matrix)
        if isinstance(matrix, BlockMatrix)
        else _FloatTable(graph, matrix)
    )


class _FloatTable:
    def __init__(self, graph: Builder, matrix: FloatMatrix) -> None:
        self._graph = graph
        self._weight = graph.constant(matrix.weight)

    def look_up(self, ids: ir.Value) -> ir.Value:
        return self._graph.op("Gather", self._weight, ids)

    def multiply(self, inputs: ir.Value) -> ir.Value:
        if self._graph.for_gpu:
            return self._graph.op("Gemm", inputs, self._weight, transB=1)
        return self._graph.op(f"{CONTRIB}.FusedMatMul", inputs, self._weight, transB=1)


class _BlockTable:
    def __init__(self, graph: Builder, matrix: BlockMatrix) -> None:
        self._graph, self._bits, self._inputs = graph, matrix.bits, matrix.inputs
        self._rows, self._blocks, self._block_size = matrix.codes.shape
        unsigned: Array = matrix.codes.view(np.uint8) + np.uint8(1 << matrix.bits - 1)
        if matrix.bits == 4:
            unsigned = unsigned[..., 0::2] | unsigned[..., 1::2] << 4
        self._codes = graph.store(unsigned)
        # The runtime folds this cast when it loads the graph.
        stored = graph.constant(matrix.scales, ml_dtypes.bfloat16)
        self._scales = graph.cast(stored, graph.floats)

    def look_up(self, ids: ir.Value) -> ir.Value:
        graph = self._graph
        rows = graph.op(
            f"{CONTRIB}.GatherBlockQuantized",
            graph.view(self._codes, self._rows, -1),
            ids,
            self._scales,
            bits=self._bits,
            block_size=self._block_size,
            gather_axis=0,
            quantize_axis=1,
        )
        if self._blocks * self._block_size == self._inputs:
            return rows
        return graph.op(
            "Slice", rows, *(graph.constant([n], np.int64) for n in (0, self._inputs, 1))
        )

    def multiply(self, inputs: ir.Value, bias: ir.Value | None = None) -> ir.Value:
        graph = self._graph
        if graph.for_gpu and bias is not None:  # CUDA's kernel takes none.
            return graph.op("Add", self.multiply(inputs), bias)
        return graph.op(
            f"{CONTRIB}.MatMulNBits",
            inputs,
            graph.view(self._codes, self._rows, self._blocks, -1),
            self._scales,
            *([] if bias is None else [None, None, bias]),
            K=self._inputs,
            N=self._rows,
            bits=self._bits,
            block_size=self._block_size,
            accuracy_level=None if graph.for_gpu else _INT8_ARITHMETIC,
        )
