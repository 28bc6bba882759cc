"""A decoder whose prefill is a plan of NPU and CPU steps. Decode is one graph on the CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter

import numpy as np

from edgekit.bundle.folder import CompiledDecoder
from edgekit.bundle.manifest import Part
from edgekit.common.arrays import Array
from edgekit.engines.engine import BindingEngine, open_binding_engine
from edgekit.errors import BundleError
from edgekit.llm.decoders.arrays import Chunk, by_name
from edgekit.llm.decoders.single_graph import GraphDecoder
from edgekit.llm.lanes.lanes import ACTIVATION, Activations, run_lanes
from edgekit.llm.lanes.schedule import ChunkStep, Plan, Schedule, Span


class SplitDecoder(GraphDecoder):
    def __init__(self, model: CompiledDecoder, *, threads: int, capacity: int) -> None:
        self.plan = plan = Plan(model.plans["prefill"], model.parts)
        _check_wiring(plan)
        # One thread a lane: hundreds of parts cannot each have a pool.
        pooled = (part.with_settings(memory="shared") for part in plan.parts)
        self._graphs = [open_binding_engine(model.folder, part, threads=1) for part in pooled]
        super().__init__(model, threads=threads, capacity=capacity)
        # The lanes work on several chunks at the same time, so a call takes a whole prompt.
        self._tokens_per_chunk, self.chunk = self.chunk, capacity
        self._activations = Activations(plan.parts, model.text.chunk)
        #: Each step's latest time, which guides the scheduler.
        self._seconds = [1e-3] * len(plan.steps)
        #: Where each lane really runs.
        lanes = zip(plan.lanes, self._graphs, strict=True)
        self.processors = {lane: graph.processor for lane, graph in lanes}
        self.in_order = False
        #: When each step of the latest prefill ran.
        self.timeline: list[Span] = []

    def _further_graphs(self) -> list[tuple[Part, BindingEngine]]:
        return list(zip(self.plan.parts, self._graphs, strict=True))

    def compute(
        self, inputs: Array, first_slot: int, output: Array, is_cancelled: Callable[[], bool]
    ) -> None:
        if len(inputs) == 1:
            super().compute(inputs, first_slot, output, is_cancelled)
            return
        self._pinned.pin(self._lasting)
        chunks, first_wanted = [], len(inputs) - len(output)
        for start in range(0, len(inputs), self._tokens_per_chunk):
            piece = inputs[start : start + self._tokens_per_chunk]
            rows = min(max(start + len(piece) - first_wanted, 0), len(piece))
            chunks.append(Chunk(self._text, piece.shape, rows))
            chunks[-1].fill(piece, first_slot + start)
        schedule = Schedule(
            self.plan, len(chunks), lambda item: self._seconds[item.step], in_order=self.in_order
        )
        self._activations.clear()  # Of what a failed prefill left.
        self.timeline = run_lanes(schedule, partial(self._run_item, chunks), is_cancelled)
        if len(output):
            np.concatenate([chunk.logits for chunk in chunks], out=output)

    def _run_item(self, chunks: Sequence[Chunk], item: ChunkStep) -> None:
        start = perf_counter()
        part, chunk, passing = self.plan.parts[item.step], chunks[item.chunk], self._activations
        inputs, outputs = by_name(part.inputs, chunk.arrays), by_name(part.outputs, chunk.arrays)
        read = [port for port in part.inputs if port.role == ACTIVATION]
        for port in read:
            inputs[port.name] = passing.read(item.chunk, port, chunk.tokens)
        for port in part.outputs:
            if port.role == ACTIVATION:
                outputs[port.name] = passing.create(item.chunk, port, chunk.tokens)
        self._graphs[item.step].run(inputs, outputs)
        for port in read:
            passing.release(item.chunk, port)
        self._seconds[item.step] = perf_counter() - start


def _check_wiring(plan: Plan) -> None:
    """Checks that each step waits for its inputs.

    A step that does not wait for what it reads would give results that depend on timing.
    """
    writers: dict[int, str] = {}
    for step, part in zip(plan.steps, plan.parts, strict=True):
        for port in part.inputs:
            if port.role == ACTIVATION and writers.get(port.index) not in step.after:
                raise BundleError(f"Step {step.name} does not wait for its input {port.name}.")
            if port.role in ("keys", "state") and step.name not in step.after_previous_chunk:
                raise BundleError(
                    f"Step {step.name} does not wait for the earlier chunks' {port.role}."
                )
        writers |= {port.index: step.name for port in part.outputs if port.role == ACTIVATION}
