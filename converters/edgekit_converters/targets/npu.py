"""The vendor-neutral split graph. It is the reference, so both of its lanes run on the CPU."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit._bundle.manifest import Part
from edgekit_converters.onnx.builder import Builder, WeightFile
from edgekit_converters.quantizers.formats import Matrix, StaticMatrix
from edgekit_converters.targets import Compiled, Target, TextBackend, cells, cpu
from edgekit_converters.text.float_model import Linear
from edgekit_converters.text.onnx_encoder import with_encoder
from edgekit_converters.text.onnx_split import Integers, NpuProduct, split_prefill
from edgekit_converters.text.schemes import Job
from edgekit_converters.text.sensitivity import Scheme

DEFAULTS = {"chunk": 256}


class _IntegerProduct:
    """uint8 times int8 to int32. The CPU applies every scale."""

    def __init__(self, matrix: Matrix, folder: Path, weights: WeightFile) -> None:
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
    job: Job,
    scheme: Scheme,
    folder: Path,
    npu_product: Callable[[Linear, Matrix, WeightFile], NpuProduct],
) -> Compiled:
    """The split prefill, and the whole graph of the ``cpu`` target for decode."""
    with (folder / cpu.WEIGHTS_FILE).open("wb") as file:
        weights = WeightFile(file)
        whole = cpu.compile_whole(job, scheme, folder, weights)
        parts, steps = split_prefill(
            job.model,
            scheme,
            lambda linear, matrix: npu_product(linear, matrix, weights),
            job.settings.chunk,
            folder,
            weights,
        )
    return replace(
        whole,
        parts=[*parts, *whole.parts],
        plans={**whole.plans, "prefill": steps},
        requires=[*whole.requires, "split-prefill"],
    )


def _compile(job: Job, scheme: Scheme, folder: Path) -> Compiled:
    compiled = compile_split(
        job, scheme, folder, lambda _, matrix, weights: _IntegerProduct(matrix, folder, weights)
    )
    return replace(compiled, scope="both lanes ran on the CPU")


TARGET = Target(
    name="npu",
    devices="The reference for any NPU",
    file=".onnx",
    cells=cells("executed", text=["w8a8"]),
    text=TextBackend(
        _compile, cpu.check_model, defaults=DEFAULTS, add_encoder=with_encoder, has_int8_cache=True
    ),
    runtimes=("onnxruntime", "onnxruntime-reference"),
)
