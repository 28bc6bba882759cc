"""The vendor-neutral split graph. It is the reference, so both of its lanes run on the CPU."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit.bundle.manifest import Part
from edgekit_converters.emitters.onnx.builder import Builder, WeightFile
from edgekit_converters.emitters.onnx.split import Integers, NpuProduct, split_prefill
from edgekit_converters.models.formats import Matrix, MatrixScheme, StaticMatrix
from edgekit_converters.schemes.decoder import DecoderConversion
from edgekit_converters.targets import Compiled, Target, cells, onnx
from edgekit_converters.targets.decoder_traits import Formats
from edgekit_zoo.blocks import Linear

DEFAULTS = {"chunk": 256}


class _IntegerProduct:
    """Multiplies uint8 by int8 into int32. The CPU applies every scale."""

    def __init__(self, matrix: Matrix, folder: Path, weights: WeightFile | None) -> None:
        assert isinstance(matrix, StaticMatrix)
        self._matrix, self._folder, self._weights = matrix, folder, weights
        self.inputs = Integers("uint8", 128, np.array(matrix.activation_scale, np.float32))
        self.outputs = Integers("int32", 0, matrix.scales * matrix.activation_scale)

    def builder(self, name: str) -> Builder:
        return Builder(name, self._weights)

    def multiply(self, graph: Builder, inputs: ir.Value) -> ir.Value:
        zero = graph.constant(self.inputs.zero, np.uint8)
        codes = graph.constant(self._matrix.codes.T)
        return graph.op("MatMulInteger", inputs, codes, zero, graph.weight_zero_point())

    def save(self, graph: Builder) -> Part:
        return graph.save(self._folder, "npu", "onnxruntime-reference")


def compile_split(
    job: DecoderConversion,
    scheme: MatrixScheme,
    folder: Path,
    npu_product: Callable[[WeightFile | None, Linear, Matrix], NpuProduct],
) -> Compiled:
    """Builds the split prefill, and the whole graph of the ``onnx`` target for decode."""
    with onnx.emitted(job, scheme, folder) as ops:
        product = partial(npu_product, ops.graph.weights)
        parts, steps = split_prefill(ops, job.model, scheme, product, job.settings.chunk, folder)
        whole = onnx.saved(ops, folder)
    plans, requires = whole.plans | {"prefill": steps}, [*whole.requires, "split-prefill"]
    return replace(whole, parts=[*parts, *whole.parts], plans=plans, requires=requires)


def _compile(job: DecoderConversion, scheme: MatrixScheme, folder: Path) -> Compiled:
    compiled = compile_split(
        job, scheme, folder, lambda weights, _, matrix: _IntegerProduct(matrix, folder, weights)
    )
    return replace(compiled, scope="both lanes ran on the CPU")


TARGET = Target(
    name="npu",
    devices="The reference for any NPU",
    file=".onnx",
    cells=cells("executed", text=["w8a8"]),
    text=replace(
        onnx.DECODERS,
        compile=_compile,
        formats=Formats(defaults=DEFAULTS),
    ),
    runtimes=("onnxruntime", "onnxruntime-reference"),
)
