"""ONNX language models with the inputs that transformers' exports and ONNX Runtime GenAI share."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.common.arrays import Array
from edgekit.common.plugins import need
from edgekit.engines.engine import FailingAs, UnknownSignature
from edgekit.engines.onnxruntime import cpu_session, onnxruntime
from edgekit.errors import EdgekitError, InputError
from edgekit.files.models.genai_config import GENAI_CONFIG, genai_graph
from edgekit.files.text import read_json_object

_CHUNK = 512
_PAST, _PRESENT = "past_key_values.", "present."


def library() -> Any:
    """Returns ONNX Runtime GenAI. Its telemetry is off, like that of ONNX Runtime above."""
    return need("onnxruntime_genai", "genai")


def open_genai_model(folder: Path, threads: int) -> Any:
    """Opens the model on the CPU, whichever provider it asks for."""
    genai_graph(folder)
    config = library().Config(str(folder))
    config.clear_providers()
    options = {"intra_op_num_threads": threads}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
    return library().Model(config)


class GenAiDecoder:
    processor, chunk = "cpu", _CHUNK

    def __init__(self, folder: Path, *, threads: int, context: int) -> None:
        self._model = open_genai_model(folder, threads)
        sizes = read_json_object(folder / GENAI_CONFIG)["model"]
        self.vocab_size, self.context = sizes["vocab_size"], min(context, sizes["context_length"])
        self._options = library().GeneratorParams(self._model)
        self._options.set_search_options(max_length=self.context, do_sample=False, num_beams=1)
        self._generator, self._length = library().Generator(self._model, self._options), 0

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        ids, rows, first = inputs["token_ids"], inputs["logit_rows"], int(inputs["first_slot"][0])
        logits = []
        with FailingAs(EdgekitError, "ONNX Runtime GenAI failed"):
            if first != self._length:
                self._generator.rewind_to(first)
            self._length = -1  # After a failure, the next call rewinds.
            for piece in np.split(ids, rows[:-1] + 1):  # GenAI gives one token's logits at a time.
                self._generator.append_tokens(piece)
                logits.append(np.array(self._generator.get_logits(), np.float32).reshape(-1))
        self._length = first + len(ids)
        return {"logits": np.stack(logits)}


class GrowingCacheDecoder:
    """A decoder on ONNX Runtime alone. Each call takes the whole cache, and gives a longer one."""

    processor, chunk = "cpu", _CHUNK

    def __init__(self, path: Path, *, threads: int, context: int) -> None:
        self._session, self.context = cpu_session(path, threads), context
        ports = {port.name: port for port in self._session.get_inputs()}
        outputs = {port.name: port for port in self._session.get_outputs()}
        past = {name: port for name, port in ports.items() if name.startswith(_PAST)}
        self._given = ports.keys() - past.keys()
        if (
            not self._given <= {"input_ids", "attention_mask", "position_ids"}
            or "logits" not in outputs
        ):
            raise UnknownSignature(
                path, self._given, "input_ids, attention_mask and past_key_values"
            )
        self.vocab_size = outputs["logits"].shape[-1]
        self._gives_every_row = outputs["logits"].shape[1] != 1
        self._caches = {name: _empty_cache(path, port) for name, port in past.items()}

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        ids, rows, first = inputs["token_ids"], inputs["logit_rows"], int(inputs["first_slot"][0])
        for name, cache in self._caches.items():
            if cache.shape()[2] != first:
                self._caches[name] = _value(cache.numpy()[:, :, :first])
        with FailingAs(EdgekitError, "ONNX Runtime failed"):
            if self._gives_every_row:
                return {"logits": self._logits(ids)[rows]}
            return {"logits": np.concatenate(list(map(self._logits, np.split(ids, rows[:-1] + 1))))}

    def _logits(self, ids: Array) -> Array:
        first = next(iter(self._caches.values())).shape()[2]
        positions = np.arange(first, end := first + len(ids))
        known = {"input_ids": ids, "attention_mask": np.ones(end), "position_ids": positions}
        given = {name: _value(known[name][None].astype(np.int64)) for name in self._given}
        wanted = ["logits", *(name.replace(_PAST, _PRESENT) for name in self._caches)]
        logits, *caches = self._session.run_with_ort_values(wanted, given | self._caches)
        self._caches = dict(zip(self._caches, caches, strict=True))
        return np.array(logits.numpy()[0], np.float32)


def _value(array: Array) -> Any:
    return onnxruntime.OrtValue.ortvalue_from_numpy(array.copy())


def _empty_cache(path: Path, port: Any) -> Any:
    if len(port.shape) != 4 or not all(isinstance(size, int) for size in port.shape[1::2]):
        raise InputError(
            f"{path} does not state the shape of its cache. Put its {GENAI_CONFIG} beside it."
        )
    return _value(np.zeros((1, port.shape[1], 0, port.shape[3]), dtype_of(port)))


def dtype_of(port: Any) -> str:
    """Returns NumPy's name for the type of a session's input or output."""
    name = port.type.removeprefix("tensor(").removesuffix(")")
    return str({"float": "float32", "double": "float64"}.get(name, name))
