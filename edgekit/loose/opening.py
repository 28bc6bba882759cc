"""Opening a loose file on its runtime."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from edgekit.bundle.manifest import Port
from edgekit.common.arrays import Array
from edgekit.common.chatter import without_chatter
from edgekit.common.shapes import Shapes
from edgekit.engines.engine import Engine, FailingAs, StockDecoder
from edgekit.errors import EdgekitError, InputError
from edgekit.loose.files import LooseFile

#: By ExecuTorch's number of a scalar type.
_SCALAR_TYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32")))
_SCALAR_TYPES |= {7: "float64", 11: "bool"}
_NUMBERS = {*_SCALAR_TYPES.values(), "uint16", "uint32", "uint64"}


@dataclass(frozen=True)
class LooseGraph:
    engine: Engine
    inputs: list[Port]


def engine_module(file: LooseFile) -> str:
    """Names the module whose ``library`` imports the runtime that times the file."""
    onnx = "onnxruntime.decoders" if file.is_for_genai else "onnxruntime"
    names = {"gguf": "llama_cpp", "litertlm": "litert.lm", "tflite": "litert", "pte": "executorch"}
    return f"edgekit.engines.{names.get(file.format, onnx)}"


def loading(file: LooseFile) -> FailingAs:
    message = f"{file.runtime} cannot load {file.path}, which is damaged or needs another version"
    return FailingAs(InputError, message)


def open_loose_decoder(file: LooseFile, threads: int, context: int) -> StockDecoder:
    """Opens a language model's file.

    The decoder's ``context`` may be smaller than the one asked for, or in a fixed cache larger.
    """
    with loading(file):
        if file.format == "gguf":
            from edgekit.engines.llama_cpp import LlamaCppEngine

            return LlamaCppEngine(file.path, threads=threads, context=context)
        if file.format == "pte":
            from edgekit.engines.executorch import TextLlmDecoder

            return TextLlmDecoder(file.path, threads=threads)
        if file.format == "onnx":
            from edgekit.engines.onnxruntime.decoders import GenAiDecoder, GrowingCacheDecoder

            if file.is_for_genai:
                return GenAiDecoder(file.path.parent, threads=threads, context=context)
            return GrowingCacheDecoder(file.path, threads=threads, context=context)
        from edgekit.engines.litert.decoder import LiteRtDecoder

        return LiteRtDecoder(file.path, threads=threads, is_container=file.format == "litertlm")


def open_loose_graph(file: LooseFile, threads: int, shapes: Shapes) -> LooseGraph:
    """Opens a graph. ``shapes`` has a whole shape for each of the file's ``declared_shapes``."""
    with loading(file):
        if file.format == "pte":
            return _executorch_graph(file.path, threads)
        opener = _litert_graph if file.format == "tflite" else _onnx_graph
        return opener(file.path, threads, shapes)


def _port(name: str, dtype: str, shape: Any) -> Port:
    if dtype not in _NUMBERS:
        raise InputError(f"The input {name} is of the type {dtype}, which edgekit cannot feed.")
    return Port(name=name, role="input", dtype=dtype, shape=list(map(int, shape)))


def _litert_graph(path: Path, threads: int, shapes: Shapes) -> LooseGraph:
    from edgekit.engines.litert import CHATTER, LiteRtEngine, open_interpreter

    with without_chatter(CHATTER):
        interpreter = open_interpreter(path, threads)
        for port in interpreter.get_input_details():
            if (shape := shapes[port["name"]]) != list(port["shape"]):
                interpreter.resize_tensor_input(port["index"], shape)
        inputs = {port["name"]: port for port in interpreter.get_input_details()}
        outputs = {port["name"]: port for port in interpreter.get_output_details()}
        engine = LiteRtEngine(interpreter, inputs, outputs)
    # The engine rounds floats for an input that has a scale.
    types = {
        n: "float32" if p["quantization"][0] else p["dtype"].__name__ for n, p in inputs.items()
    }
    return LooseGraph(engine, [_port(n, types[n], port["shape"]) for n, port in inputs.items()])


def _executorch_graph(path: Path, threads: int) -> LooseGraph:
    from edgekit.engines.executorch import Method, ProgramEngine

    method = Method(path, threads)
    described = enumerate(method.inputs)
    ports = [
        _port(f"input_{n}", _SCALAR_TYPES.get(meta.dtype(), f"number {meta.dtype()}"), meta.sizes())
        for n, meta in described
    ]
    outputs = [f"output_{n}" for n in range(len(method.outputs))]
    return LooseGraph(ProgramEngine(method, [port.name for port in ports], outputs), ports)


class _OnnxEngine:
    processor = "cpu"

    def __init__(self, path: Path, threads: int) -> None:
        self.session = import_module("edgekit.engines.onnxruntime").cpu_session(path, threads)
        self._outputs = [port.name for port in self.session.get_outputs()]

    def compute(self, inputs: Any) -> dict[str, Array]:
        with FailingAs(EdgekitError, "ONNX Runtime failed"):
            return dict(zip(self._outputs, self.session.run(None, inputs), strict=True))


def _onnx_graph(path: Path, threads: int, shapes: Shapes) -> LooseGraph:
    from edgekit.engines.onnxruntime.decoders import dtype_of

    engine = _OnnxEngine(path, threads)
    inputs = engine.session.get_inputs()
    return LooseGraph(engine, [_port(p.name, dtype_of(p), shapes[p.name]) for p in inputs])
