"""Running a schedule in threads, and the arrays that pass between its steps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from threading import Condition, Lock, Thread
from time import perf_counter

import numpy as np

from edgekit.bundle.manifest import Part, Port
from edgekit.common.arrays import Array
from edgekit.errors import Cancelled
from edgekit.llm.lanes.schedule import CPU, ChunkStep, Schedule, Span


def run_lanes(
    schedule: Schedule, work: Callable[[ChunkStep], None], is_cancelled: Callable[[], bool]
) -> list[Span]:
    """Runs a schedule, with a thread for each lane.

    The caller's thread is the CPU lane. Every lane has stopped when this returns or raises.
    """
    changed = Condition()
    timeline: list[Span] = []
    failures: list[BaseException] = []

    def take(lane: str) -> ChunkStep | None:
        with changed:
            while not failures and schedule.has_work(lane):
                if is_cancelled():
                    raise Cancelled
                if item := schedule.pick(lane):
                    return item
                changed.wait()
        return None

    def fail(error: BaseException) -> None:
        with changed:
            failures.append(error)
            changed.notify_all()

    def serve(lane: str) -> None:
        try:
            while item := take(lane):
                start = perf_counter()
                work(item)
                name = schedule.plan.steps[item.step].name
                timeline.append(Span(lane, name, item.chunk, start, perf_counter()))
                with changed:
                    schedule.finish(item)
                    changed.notify_all()
        except BaseException as error:
            fail(error)

    others = [Thread(target=serve, args=[lane]) for lane in schedule.ready if lane != CPU]
    for thread in others:
        thread.start()
    if CPU in schedule.ready:
        serve(CPU)
    for thread in others:
        while thread.is_alive():
            try:
                thread.join()
            except BaseException as interrupt:  # The lane must not outlive its buffers.
                fail(interrupt)
    if failures:
        raise failures[0]
    return timeline


ACTIVATION = "activation"


class Activations:
    """The arrays between steps.

    Each is ``[1, chunk, width]``, and is reused once its last reader is done.

    A part with a dynamic shape sees only the chunk's real tokens. A static one also computes on
    whatever the other rows hold, and nothing reads those results.
    """

    def __init__(self, parts: Sequence[Part], chunk: int) -> None:
        self._chunk = chunk
        ports = (port for part in parts for port in part.inputs)
        self._readers = Counter(port.index for port in ports if port.role == ACTIVATION)
        self._live: dict[tuple[int, int], tuple[Array, int]] = {}
        self._free: dict[tuple[str, int], list[Array]] = defaultdict(list)
        self._lock = Lock()

    def create(self, chunk: int, port: Port, tokens: int) -> Array:
        width = int(port.shape[-1])
        with self._lock:
            free = self._free[port.dtype, width]
            array = free.pop() if free else np.zeros((1, self._chunk, width), port.dtype)
            self._live[chunk, port.index] = array, self._readers[port.index]
        return self.read(chunk, port, tokens)

    def read(self, chunk: int, port: Port, tokens: int) -> Array:
        array = self._live[chunk, port.index][0]
        return array if isinstance(port.shape[1], int) else array[:, :tokens]

    def release(self, chunk: int, port: Port) -> None:
        with self._lock:
            array, readers = self._live.pop((chunk, port.index))
            if readers > 1:
                self._live[chunk, port.index] = array, readers - 1
            else:
                self._free[port.dtype, array.shape[-1]].append(array)

    def clear(self) -> None:
        self._live.clear()
