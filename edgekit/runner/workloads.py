"""Repeating any kind of work: for its times, for a duration, or as phases for energy."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter, sleep
from typing import Any

from edgekit.errors import EdgekitError
from edgekit.files.schema import changed
from edgekit.runner.protocol import Event, Inferences, Job, Phase, Trial


class WrongResults(EdgekitError):
    def __init__(self, bundle: str, found: str, allowed: str) -> None:
        super().__init__(
            f"{bundle} computes wrong results on this machine, so it was not timed: its "
            f"reference outputs are off by {found}, and {allowed} is allowed."
        )


#: Does some work once, and returns the tokens that it computed.
Step = Callable[[], int]


@dataclass(frozen=True)
class Work:
    """A model that is loaded and checked, and what can be done with it."""

    load_s: float
    #: The keys of the ``loaded`` event that only this kind of model has.
    found: Mapping[str, Any]
    #: One timed repeat. It takes the repeat's number.
    repeat: Callable[[int], Sequence[Trial | Inferences]]
    #: The kinds of work, by the name of their phase, in the order in which they must run.
    steps: Mapping[str, Step]
    #: Loads the model again, and lets go of it. Not every runtime can do that alone.
    load: Callable[[], object] | None


def inference_work(
    job: Job,
    infer: Callable[[], object],
    load_s: float,
    found: Mapping[str, Any],
    load: Callable[[], object],
) -> Work:
    """Describes the work of a model that is one graph."""

    def step() -> int:
        infer()
        return 0

    def repeat(number: int) -> list[Inferences]:
        times = [perf_counter()]
        for _ in range(job.inferences):
            infer()
            times.append(perf_counter())
        return [Inferences(warmup=False, start_s=times[0], ends_s=times[1:])]

    return Work(load_s, found, repeat, {"inference": step}, load)


def repeated(name: str, step: Step, seconds: float) -> Phase:
    start_s, tokens, repeats = perf_counter(), 0, 0
    while not repeats or perf_counter() - start_s < seconds:
        tokens += step()
        repeats += 1
    return Phase(name=name, start_s=start_s, end_s=perf_counter(), repeats=repeats, tokens=tokens)


def idle(seconds: float) -> Phase:
    start_s = perf_counter()
    sleep(seconds)
    return Phase(name="idle", start_s=start_s, end_s=perf_counter())


def timed(job: Job, work: Work) -> Iterator[Event]:
    for number in range(job.warmup):
        yield from (changed(trial, warmup=True) for trial in work.repeat(number))
    start_s, repeats, tokens, inferences = perf_counter(), 0, 0, 0
    sustained = job.workload == "sustained"
    while perf_counter() - start_s < job.duration_s if sustained else repeats < job.repeats:
        trials = work.repeat(job.warmup + repeats)
        yield from trials
        repeats += 1
        inferences += sum(len(trial.ends_s) for trial in trials if isinstance(trial, Inferences))
        tokens += sum(trial.new_tokens for trial in trials if isinstance(trial, Trial))
    if sustained:
        counts = {"repeats": inferences or repeats, "tokens": tokens}
        yield Phase(name="sustained", start_s=start_s, end_s=perf_counter(), **counts)
    elif job.phase_s:
        yield from (repeated(name, step, job.phase_s) for name, step in work.steps.items())
