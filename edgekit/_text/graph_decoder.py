"""A decoder that is one graph, with its KV cache updated in place."""

from threading import Event

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.folder import Runnable
from edgekit._bundle.manifest import Part, Text
from edgekit._engines.graph import open_graph
from edgekit._errors import BundleError, Cancelled, ContextOverflowError, InputError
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
            self._ports = {role: inputs[role, 0] for role in _STEP_ROLES}
            self._ports["logits"] = outputs["logits", 0]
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
        self._step: _Step | None = None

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
        step = self._step
        if step is None or step.shape != (chunk.shape, len(logits)):
            step = self._step = _Step(self._ports, self._text, chunk.shape, len(logits))
        step.fill(chunk, first_slot)
        self._graph.run(step.inputs, step.outputs)
        logits[...] = step.logits


class _Step:
    """The arrays of one run. Decode refills the same ones, which then need no binding again."""

    def __init__(
        self, ports: dict[str, str], text: Text, shape: tuple[int, ...], rows: int
    ) -> None:
        self.shape = shape, rows
        count, are_ids = shape[0], len(shape) == 1
        ids = np.empty(count if are_ids else 0, np.int64)
        embeddings = np.empty((0 if are_ids else count, text.hidden_size), np.float32)
        self._chunk: Array = ids if are_ids else embeddings
        self._offsets = np.arange(count, dtype=np.int64)[None]
        self._positions = np.empty_like(self._offsets)
        self._last_slot, self._length = np.empty(1, np.int32), np.empty((), np.int32)
        wanted = np.arange(count - rows, count, dtype=np.int64)
        arrays: list[Array] = [
            ids,
            embeddings,
            self._positions,
            self._last_slot,
            self._length,
            wanted,
        ]
        self.inputs = dict(zip((ports[role] for role in _STEP_ROLES), arrays, strict=True))
        self.logits = np.empty((rows, text.vocab_size), np.float32)
        self.outputs = {ports["logits"]: self.logits}

    def fill(self, chunk: Array, first_slot: int) -> None:
        self._chunk[...] = chunk
        np.add(self._offsets, first_slot, out=self._positions)
        self._length[...] = first_slot + len(chunk)
        self._last_slot[0] = first_slot + len(chunk) - 1


def _only_part(model: Runnable) -> Part:
    names = {step.part for plan in ("prefill", "decode") for step in model.plans.get(plan, [])}
    if len(names) != 1:
        raise BundleError(f"The prefill and decode plans of {model.folder} must name one part.")
    return next(part for part in model.parts if part.name in names)
