"""LiteRT, or ``tflite-runtime`` on a board that has only that."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.manifest import Part
from edgekit._engines.graph import Graph, failing_as
from edgekit._errors import EdgekitError
from edgekit._extras import need


def library() -> Any:
    older = not find_spec("ai_edge_litert") and find_spec("tflite_runtime")
    return need("tflite_runtime.interpreter" if older else "ai_edge_litert.interpreter", "litert")


def open_litert(folder: Path, part: Part, *, threads: int, shared: bool = False) -> Graph:
    """The last file, since before it there may be one that is compiled for an NPU."""
    interpreter = library().Interpreter(str(folder / part.files[-1]), num_threads=threads)
    return _Decoder(interpreter) if part.is_stateful else LiteRtGraph(interpreter, part)


class LiteRtGraph:
    processor = "cpu"

    def __init__(self, interpreter: Any, part: Part) -> None:
        self._call, self._part = interpreter.get_signature_runner(), part
        ports = self._call.get_input_details() | self._call.get_output_details()
        #: The scale and zero point of each int8 port.
        self._grids = {n: p["quantization"] for n, p in ports.items() if p["quantization"][0]}

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        given = {f"args_{port.index}": inputs[port.name] for port in self._part.inputs}
        for name in given.keys() & self._grids.keys():
            scale, zero = self._grids[name]
            given[name] = (np.rint(given[name] / scale) + zero).clip(-128, 127).astype(np.int8)
        with failing_as(EdgekitError, "LiteRT failed"):
            made = self._call(**given)
        for name in made.keys() & self._grids.keys():
            scale, zero = self._grids[name]
            made[name] = (made[name].astype(np.float32) - zero) * scale
        return {port.name: made[f"output_{port.index}"] for port in self._part.outputs}


class _Signature:
    """The public runner would copy the whole KV cache in for each token."""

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
        """A view, which must not outlive the next call."""
        view: Array = self._native.tensor(self._native, self._tensors[name], self._graph)
        return view

    def run(self, inputs: Mapping[str, Array]) -> None:
        if (rows := len(inputs["logit_rows"])) != len(self["logit_rows"]):
            kept = {
                cache: self[cache][:, : inputs["first_slot"][0]].copy() for cache in self.caches
            }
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


class _Decoder:
    """Each signature reads a KV cache of its own, and gives only the new tokens' entries."""

    processor = "cpu"

    def __init__(self, interpreter: Any) -> None:
        self._signatures = [_Signature(interpreter, name) for name in ("decode", "prefill")]

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        count, first = len(inputs["token_ids"]), int(inputs["first_slot"][0])
        with failing_as(EdgekitError, "LiteRT failed"):
            used = self._signatures[count > 1]
            used.run(inputs)
            for cache in used.caches:
                entries = used[f"new_{cache}"][:, :count]
                for signature in self._signatures:
                    signature[cache][:, first : first + count] = entries
            return {"logits": used["logits"].copy()}
