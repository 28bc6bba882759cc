"""Running stored bundles in formats that no conversion writes any more."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edgekit.common.arrays import Array
from edgekit.engines.engine import FailingAs
from edgekit.errors import EdgekitError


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


class LiteRtTokenIdsDecoder:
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
