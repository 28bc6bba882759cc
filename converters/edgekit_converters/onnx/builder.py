"""Building an ONNX graph whose weights go to disk as they are added."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx_ir as ir

from edgekit import __version__
from edgekit._arrays import Array
from edgekit._bundle.manifest import Part, Port

CONTRIB = "com.microsoft"

# Pinned, so that a bundle loads in the older runtimes that boards ship with.
IR_VERSION = 10
OPSETS = {"": 21, CONTRIB: 1}
MIN_RUNTIME_VERSION = "1.23"
#: The settings of a part whose integer sums are exact on every CPU.
CANNOT_SATURATE = {"saturation": "impossible"}

_INLINE_BYTES = 1024
_SHARED_BYTES = 16_384  # Equal constants up to this size are stored once.
_ALIGNMENT = 64


@dataclass(frozen=True)
class Stored:
    offset: int
    count: int
    dtype: np.dtype[Any]


class WeightFile:
    """An external data file. Several graphs can point into it, and equal arrays are stored once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.name = Path(file.name).name
        self._offsets: dict[bytes, int] = {}

    def append(self, array: Array) -> Stored:
        data = np.ascontiguousarray(array).view(np.uint8).data
        key = hashlib.sha256(data).digest()
        if key not in self._offsets:
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
            self._offsets[key] = self._file.tell()
            self._file.write(data)
        return Stored(self._offsets[key], array.size, array.dtype)


class Builder:
    def __init__(
        self, name: str, weights: WeightFile | None, gpu_floats: str | None = None
    ) -> None:
        """Without a weight file, the graph holds its own weights.

        A GPU's graph computes in ``gpu_floats``, whatever the type of its ports.
        """
        self.for_gpu, self.floats = gpu_floats is not None, gpu_floats or "float32"
        self._graph = ir.Graph([], [], nodes=[], opset_imports=dict(OPSETS), name=name)
        self._weights = weights
        self._shared: dict[object, ir.Value] = {}
        self._numbers = itertools.count()
        #: Starts the names of new nodes, for whoever reads a profile.
        self.scope = name
        #: Whoever adds a product adds its multiply-accumulates here.
        self.macs_per_token = self.macs_per_token_seen = 0
        self.min_runtime_version = MIN_RUNTIME_VERSION
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []

    def input(self, role: str, dtype: str, shape: list[int | str], index: int = 0) -> ir.Value:
        port = Port(name=f"{role}.{index}", role=role, index=index, dtype=dtype, shape=shape)
        value = _typed(ir.val(port.name), port)
        self.inputs.append(port)
        self._graph.inputs.append(value)
        return self.cast(value, self.floats) if dtype == "float32" != self.floats else value

    def cast(self, value: ir.Value, dtype: str) -> ir.Value:
        return self.op("Cast", value, to=ir.DataType.from_numpy(np.dtype(dtype)))

    def output(
        self, value: ir.Value, role: str, dtype: str, shape: list[int | str], index: int = 0
    ) -> None:
        port = Port(name=f"out.{role}.{index}", role=role, index=index, dtype=dtype, shape=shape)
        self.outputs.append(port)
        if dtype == "float32" != self.floats:
            value = self.cast(value, dtype)
        self._graph.outputs.append(_typed(value, port))

    def constant(self, values: Any, dtype: Any = None) -> ir.Value:
        array = np.asarray(values, dtype)
        if array.dtype == np.float32:
            array = array.astype(self.floats, copy=False)
        if array.nbytes > _SHARED_BYTES:
            return self._new_constant(array)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._shared:
            self._shared[key] = self._new_constant(array)
        return self._shared[key]

    def weight_zero_point(self) -> ir.Value:
        """A zero for one int8 matrix alone, as the runtime's exact mode rewrites it.

        If it is left out, ONNX Runtime 1.23 skips that mode in silence, or aborts the process.
        """
        return self._new_constant(np.zeros((), np.int8))

    def _new_constant(self, array: Array) -> ir.Value:
        if array.nbytes <= _INLINE_BYTES or self._weights is None:
            return self._initializer(ir.tensor(array, name=self._name("constant")))
        return self.view(self.store(array), *array.shape)

    def store(self, array: Array) -> Stored:
        assert self._weights is not None
        return self._weights.append(array)

    def view(self, stored: Stored, *shape: int) -> ir.Value:
        """Stored values in a shape, where one dimension may be -1. Views share their bytes."""
        assert self._weights is not None
        rest = stored.count // abs(math.prod(shape))
        tensor = ir.ExternalTensor(
            self._weights.name,
            stored.offset,
            stored.count * stored.dtype.itemsize,
            ir.DataType.from_numpy(stored.dtype),
            shape=ir.Shape([rest if size == -1 else size for size in shape]),
            name=self._name("weight"),
        )
        return self._initializer(tensor)

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """``op_type`` may start with a domain, as in ``com.microsoft.QuickGelu``."""
        return self.ops(op_type, *inputs, used=[True], **attributes)[0]

    def ops(
        self, op_type: str, *inputs: ir.Value | None, used: Sequence[bool], **attributes: Any
    ) -> list[ir.Value]:
        """An operator with several outputs, of which those marked ``used`` are returned."""
        domain, _, bare = op_type.rpartition(".")
        name = self._name(bare)
        outputs = [ir.Value(name=f"{name}:{i}" if wanted else "") for i, wanted in enumerate(used)]
        given = {key: value for key, value in attributes.items() if value is not None}
        self._graph.append(ir.node(bare, inputs, given, domain=domain, outputs=outputs, name=name))
        return [value for value in outputs if value.name]

    def reshape(self, value: ir.Value, *shape: int) -> ir.Value:
        return self.op("Reshape", value, self.constant(shape, np.int64))

    def save(self, folder: Path, processor: str = "cpu", runtime: str = "onnxruntime") -> Part:
        """Writes ``NAME.onnx``."""
        model = ir.Model(
            self._graph,
            ir_version=IR_VERSION,
            producer_name="edgekit",
            producer_version=__version__,
        )
        name = str(self._graph.name)
        (folder / f"{name}.onnx").write_bytes(ir.to_proto(model).SerializeToString())
        return Part(
            name=name,
            runtime=runtime,
            min_runtime_version=self.min_runtime_version,
            processor=processor,
            files=[f"{name}.onnx", *([self._weights.name] if self._weights else [])],
            inputs=self.inputs,
            outputs=self.outputs,
            ops=dict(Counter(node.op_type for node in self._graph).most_common()),
            verification="executed",
            macs_per_token=self.macs_per_token,
            macs_per_token_seen=self.macs_per_token_seen,
        )

    def _name(self, kind: str) -> str:
        return f"{self.scope}/{kind}.{next(self._numbers)}"

    def _initializer(self, tensor: ir.TensorProtocol) -> ir.Value:
        value = ir.Value(name=tensor.name, const_value=tensor)
        self._graph.register_initializer(value)
        return value


def _typed(value: ir.Value, port: Port) -> ir.Value:
    value.name = port.name
    value.dtype = ir.DataType.from_numpy(np.dtype(port.dtype))
    value.shape = ir.Shape(port.shape)
    return value
