"""LiteRT, or ``tflite-runtime`` on a board that has only that."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.bundle.manifest import Part, Port
from edgekit.common.arrays import Array
from edgekit.common.chatter import without_chatter
from edgekit.common.plugins import need
from edgekit.engines.engine import Engine, FailingAs
from edgekit.engines.litert.decoder import LiteRtDecoder
from edgekit.errors import EdgekitError, InputError

CHATTER = rb"^INFO: Created TensorFlow Lite XNNPACK"


def library() -> Any:
    older = not find_spec("ai_edge_litert") and find_spec("tflite_runtime")
    return need("tflite_runtime.interpreter" if older else "ai_edge_litert.interpreter", "litert")


def open_interpreter(path: Path, threads: int) -> Any:
    return library().Interpreter(str(path), num_threads=threads)


def open_litert(folder: Path, part: Part, *, threads: int) -> Engine:
    """Opens the part's last file. One before it may be compiled for an NPU."""
    if (path := folder / part.files[-1]).suffix == ".litertlm":
        return LiteRtDecoder(path, threads=threads)
    with without_chatter(CHATTER):
        interpreter = open_interpreter(path, threads)
        if part.is_stateful:
            return _TokenIdsDecoder(interpreter)
        return LiteRtEngine(interpreter, *tensors_of(interpreter, part))


def tensors_of(interpreter: Any, part: Part) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the interpreter's details of each input and of each output, by the part's names."""

    def named(ports: list[Port], prefix: str, details: Any) -> dict[str, Any]:
        return {p.name: details[f"{prefix}_{p.index}"] | {"port_dtype": p.dtype} for p in ports}

    runner = interpreter.get_signature_runner()
    inputs = named(part.inputs, "args", runner.get_input_details())
    return inputs, named(part.outputs, "output", runner.get_output_details())


class LiteRtEngine:
    """It calls the native interpreter, as the wrappers around that show in a small model's time."""

    processor = "cpu"

    def __init__(self, interpreter: Any, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        """``inputs`` and ``outputs`` have the interpreter's details of each tensor, by our name."""
        self._interpreter = interpreter  # It keeps its delegates alive.
        # An integer tensor has a scale and a zero point.
        self._inputs = [(n, d["index"], d["dtype"], *d["quantization"]) for n, d in inputs.items()]
        self._outputs = [(n, d["index"], *d["quantization"]) for n, d in outputs.items()]
        # The converter stores int64 as int32.
        self._widened = [n for n, d in outputs.items() if d.get("port_dtype") == "int64"]
        interpreter.allocate_tensors()
        self._native = interpreter._interpreter

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        native, made = self._native, {}
        try:
            for name, index, dtype, scale, zero in self._inputs:
                values = inputs[name]
                if scale:
                    codes, limits = np.rint(values / scale) + zero, np.iinfo(dtype)
                    values = codes.clip(limits.min, limits.max).astype(dtype)
                elif values.dtype != dtype:
                    values = _narrowed(name, values, dtype)
                native.SetTensor(index, values)
            native.Invoke()
        except InputError:
            raise
        except (RuntimeError, ValueError) as error:
            raise EdgekitError(f"LiteRT failed: {error}") from error
        for name, index, scale, zero in self._outputs:
            values = native.GetTensor(index)
            made[name] = (values.astype(np.float32) - zero) * scale if scale else values
        for name in self._widened:
            made[name] = made[name].astype(np.int64)
        return made


def _narrowed(name: str, values: Array, dtype: Any) -> Array:
    if not np.array_equal(narrow := values.astype(dtype), values):
        raise InputError(f"{name} holds values that do not fit LiteRT's {narrow.dtype}.")
    return narrow


class _Signature:
    """One signature of a LiteRT model, called in place.

    The public runner would copy the whole KV cache in for each token.
    """

    def __init__(self, interpreter: Any, name: str) -> None:
        runner = interpreter.get_signature_runner(name)
        self._native = interpreter._interpreter
        self._graph = self._native.GetSubgraphIndexFromSignature(name)
        ports = runner.get_input_details() | runner.get_output_details()
        self._tensors = {name: port["index"] for name, port in ports.items()}
        self.caches = [name for name in ports if name.startswith(("keys_", "values_"))]
        self._native.AllocateTensors(self._graph)
        self.tokens = len(self["token_ids"])
        for cache in self.caches:  # A masked slot still has to be finite.
            self[cache].fill(0)

    def __getitem__(self, name: str) -> Array:
        """Returns a view, which must not outlive the next call."""
        view: Array = self._native.tensor(self._native, self._tensors[name], self._graph)
        return view

    def run(self, inputs: Mapping[str, Array]) -> None:
        if (rows := len(inputs["logit_rows"])) != len(self["logit_rows"]):
            in_use = inputs["first_slot"][0]
            kept = {cache: self[cache][:, :in_use].copy() for cache in self.caches}
            shape = np.array([rows], np.int32)
            self._native.ResizeInputTensor(self._tensors["logit_rows"], shape, False, self._graph)
            self._native.AllocateTensors(self._graph)
            for cache, values in kept.items():
                self[cache].fill(0)
                self[cache][:, : values.shape[1]] = values
        self["token_ids"].fill(0)
        for name, values in inputs.items():
            self[name][: len(values)] = values
        self._native.Invoke(self._graph)


class _TokenIdsDecoder:
    """A stored ``.tflite`` decoder that takes ``token_ids``, as bundles without a runner have.

    Each signature reads a KV cache of its own, and gives only the new tokens' entries.
    """

    processor = "cpu"

    def __init__(self, interpreter: Any) -> None:
        self._signatures = [_Signature(interpreter, name) for name in ("decode", "prefill")]

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        count, first = len(inputs["token_ids"]), int(inputs["first_slot"][0])
        with FailingAs(EdgekitError, "LiteRT failed"):
            used = self._signatures[1 if count > 1 else 0]
            used.run(inputs)
            for cache in used.caches:
                entries = used[f"new_{cache}"][:, :count]
                for signature in self._signatures:
                    signature[cache][:, first : first + count] = entries
            return {"logits": used["logits"].copy()}
