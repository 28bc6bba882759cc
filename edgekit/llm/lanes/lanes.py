"""Running a schedule in real threads. Runtimes release the GIL while they compute."""

from collections.abc import Callable
from threading import Condition, Event, Thread
from time import perf_counter

from edgekit.errors import Cancelled
from edgekit.llm.lanes.schedule import CPU, ChunkStep, Schedule, Span


def run_lanes(
    schedule: Schedule, work: Callable[[ChunkStep], None], cancel: Event | None
) -> list[Span]:
    """The caller's thread is the CPU lane. Every lane has stopped when this returns or raises."""
    changed = Condition()
    timeline: list[Span] = []
    failures: list[BaseException] = []

    def take(lane: str) -> ChunkStep | None:
        with changed:
            while not failures and schedule.has_work(lane):
                if cancel is not None and cancel.is_set():
                    raise Cancelled
                if task := schedule.pick(lane):
                    return task
                changed.wait()
        return None

    def fail(error: BaseException) -> None:
        with changed:
            failures.append(error)
            changed.notify_all()

    def serve(lane: str) -> None:
        try:
            while task := take(lane):
                start = perf_counter()
                work(task)
                name = schedule.plan.steps[task.step].name
                timeline.append(Span(lane, name, task.chunk, start, perf_counter()))
                with changed:
                    schedule.finish(task)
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
