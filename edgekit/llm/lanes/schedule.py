"""Which item a lane runs next. There are no threads or clocks here, so a simulator shares it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from edgekit.bundle.manifest import Part, Step

CPU, NPU = "cpu", "npu"

_STAGGER_STEPS = 2  # One NPU step and one CPU step.


class ChunkStep(NamedTuple):
    """One step of one chunk. These items sort in the order of a program without a scheduler."""

    chunk: int
    step: int


@dataclass(frozen=True)
class Span:
    lane: str
    step: str
    chunk: int
    start_s: float
    end_s: float


class Plan:
    def __init__(self, steps: Sequence[Step], parts: Sequence[Part]) -> None:
        by_name = {part.name: part for part in parts}
        numbers = {step.name: number for number, step in enumerate(steps)}
        self.steps = steps
        self.parts = [by_name[step.part] for step in steps]
        self.lanes = [part.processor for part in self.parts]
        #: For each step, those that wait for it, and how many chunks later they are.
        self.waiting: list[list[tuple[int, int]]] = [[] for _ in steps]
        for number, step in enumerate(steps):
            for later, names in enumerate((step.after, step.after_previous_chunk)):
                for name in names:
                    self.waiting[numbers[name]].append((later, number))


class Schedule:
    """The state of one prefill. ``cost`` is an item's expected time, in any one unit."""

    def __init__(
        self, plan: Plan, chunks: int, cost: Callable[[ChunkStep], float], *, in_order: bool = False
    ) -> None:
        self.plan, self._chunks, self._cost, self._in_order = plan, chunks, cost, in_order
        self._blockers: dict[ChunkStep, int] = {}
        for chunk, (number, step) in product(range(chunks), enumerate(plan.steps)):
            earlier = step.after_previous_chunk if chunk else []
            self._blockers[ChunkStep(chunk, number)] = len(step.after) + len(earlier)
        #: For each lane, the items that it has yet to start, in order.
        self._left: dict[str, dict[ChunkStep, None]] = {lane: {} for lane in plan.lanes}
        self.ready: dict[str, set[ChunkStep]] = {lane: set() for lane in plan.lanes}
        for item, blockers in self._blockers.items():
            self._left[plan.lanes[item.step]][item] = None
            if not blockers:
                self.ready[plan.lanes[item.step]].add(item)

    def has_work(self, lane: str) -> bool:
        return bool(self._left[lane])

    def pick(self, lane: str) -> ChunkStep | None:
        """Starts the lane's best item that is ready. ``None`` means that it has to wait."""
        ready = self.ready[lane]
        if self._in_order:
            ready = ready & {next(iter(self._left[lane]), None)}
        if not ready:
            return None
        if lane == NPU:
            # Chunks stay in a staggered line, so that they never all queue for attention at once
            # and leave the NPU with nothing. The one furthest behind its place goes next.
            item = min(ready, key=lambda item: (item.step + _STAGGER_STEPS * item.chunk, item))
        else:
            item = min(ready, key=lambda item: (-self._unlocked_npu_cost(item), item))
        self.start(item)
        return item

    def start(self, item: ChunkStep) -> None:
        lane = self.plan.lanes[item.step]
        self.ready[lane].remove(item)
        del self._left[lane][item]

    def finish(self, item: ChunkStep) -> None:
        for waiter in self._waiters(item):
            self._blockers[waiter] -= 1
            if not self._blockers[waiter]:
                self.ready[self.plan.lanes[waiter.step]].add(waiter)

    def _waiters(self, item: ChunkStep) -> list[ChunkStep]:
        waiters = (
            ChunkStep(item.chunk + later, step) for later, step in self.plan.waiting[item.step]
        )
        return [waiter for waiter in waiters if waiter.chunk < self._chunks]

    def _unlocked_npu_cost(self, item: ChunkStep) -> float:
        unlocked = (waiter for waiter in self._waiters(item) if self._blockers[waiter] == 1)
        return sum(self._cost(waiter) for waiter in unlocked if self.plan.lanes[waiter.step] == NPU)


def idle_shares(timeline: Sequence[Span]) -> dict[str, float]:
    """Returns, for each lane, the share of the whole prefill in which it ran nothing."""
    total = max(span.end_s for span in timeline) - min(span.start_s for span in timeline)
    return {
        lane: 1 - sum(s.end_s - s.start_s for s in timeline if s.lane == lane) / total
        for lane in sorted({span.lane for span in timeline})
    }
