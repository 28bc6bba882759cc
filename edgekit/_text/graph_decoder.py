"""A decoder that is one graph, with its KV cache updated in place."""

from threading import Event

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.manifest import Part
from edgekit._engines.graph import open_graph
from edgekit._errors import BundleError, Cancelled, ContextOverflowError, InputError
from edgekit._bundle.folder import Runnable
from edgekit._text.rope import rope_tables

_STEP_ROLES = ("token_ids", "embeddings", "positions", "last_slot", "length", "logit_rows")


class GraphDecoder:
    def __init__(self, model: Runnable, *, threads: int, capacity: int) -> None:
        self._text = text = model.text
        self.capacity = capacity
        self.length = 0
        part = _only_part(model)
        inputs = {(port.role, port.index): port.name for port in part.inputs}
        outputs = {(port.role, port.index): port.name for port in part.outputs}
        self._graph = open_graph(model.folder, part, threads=threads)
        kv = text.kv_cache
        try:
            self._step_inputs = [inputs[role, 0] for role in _STEP_ROLES]
            self._logits_output = outputs["logits", 0]
            for index, rope in enumerate(text.ropes):
                cos, sin = rope_tables(rope, capacity)
                self._graph.pin(
                    {inputs["rope_cos", index]: cos, inputs["rope_sin", index]: sin}, {}
                )
            for layer in range(kv.layers):
                for role in ("keys", "values"):
                    # The system maps zeroed pages on first use, so empty slots cost no memory.
                    cache = np.zeros((1, kv.heads, capacity, kv.head_dim), np.float32)
                    self._graph.pin({inputs[role, layer]: cache}, {outputs[role, layer]: cache})
        except KeyError as missing:
            raise BundleError(f"Part {part.name} has no port for {missing}.") from missing
        except MemoryError as error:
            raise InputError(
                f"A context of {capacity} tokens does not fit in memory. Choose a smaller one."
            ) from error
        self._no_ids = np.empty(0, np.int64)
        self._no_embeddings = np.empty((0, text.hidden_size), np.float32)

    def extend(self, inputs: Array, *, logits: int = 1, cancel: Event | None = None) -> Array:
        count = len(inputs)
        if not 0 <= logits <= count:
            raise ValueError(f"{count} inputs cannot give {logits} rows of logits")
        if self.length + count > self.capacity:
            raise ContextOverflowError(self.length + count, self.capacity)
        result = np.empty((logits, self._text.vocab_size), np.float32)
        first_wanted = count - logits
        for start in range(0, count, self._text.chunk):
            if cancel is not None and cancel.is_set():
                raise Cancelled
            end = min(start + self._text.chunk, count)
            rows = result[max(start - first_wanted, 0) : max(end - first_wanted, 0)]
            self._run(inputs[start:end], self.length + start, rows)
        # Slots past the length are never read, so a failure above leaves the cache as it was.
        self.length += count
        return result

    def truncate(self, length: int) -> None:
        if not 0 <= length <= self.length:
            raise ValueError(f"cannot truncate {self.length} tokens to {length}")
        self.length = length

    def _run(self, chunk: Array, first_slot: int, logits: Array) -> None:
        count, length = len(chunk), first_slot + len(chunk)
        are_ids = chunk.ndim == 1
        values = (
            np.ascontiguousarray(chunk, np.int64) if are_ids else self._no_ids,
            self._no_embeddings if are_ids else np.ascontiguousarray(chunk, np.float32),
            np.arange(first_slot, length, dtype=np.int64)[None],
            np.array([length - 1], np.int32),
            np.array(length, np.int32),
            np.arange(count - len(logits), count, dtype=np.int64),
        )
        self._graph.run(
            dict(zip(self._step_inputs, values, strict=True)), {self._logits_output: logits}
        )


def _only_part(model: Runnable) -> Part:
    names = {step.part for plan in ("prefill", "decode") for step in model.plans.get(plan, [])}
    if len(names) != 1:
        raise BundleError(f"The prefill and decode plans of {model.folder} must name one part.")
    return next(part for part in model.parts if part.name in names)
