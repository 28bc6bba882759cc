"""Repeating any kind of work: for its times, for a duration, or as phases for energy."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter, sleep
from typing import Any

import numpy as np

from edgekit.binding.frames import Frame
from edgekit.errors import EdgekitError, InputError
from edgekit.files.schema import changed
from edgekit.runner.protocol import Event, Frames, Inferences, Job, Phase, Profile, Trial

FRAME_WIDTH, FRAME_HEIGHT = 1280, 720
NO_PROFILE = "`profile=` needs a language model or a graph on edgekit's own engine: the cpu target."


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
    #: A picture model takes a frame to its result with this.
    predict: Callable[[Frame], object] | None = None
    #: On edgekit's engine, this runs the library's job ``profile`` with so many runs.
    profile: Callable[[int], Mapping[str, Any]] | None = None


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
        start_s, *ends_s = _times_of(infer, job.inferences)
        return [Inferences(warmup=False, start_s=start_s, ends_s=ends_s)]

    return Work(load_s, found, repeat, {"inference": step}, load)


def _times_of(call: Callable[[], object], count: int, most_s: float = math.inf) -> list[float]:
    """Returns when the first call starts, and when each ends. None starts after ``most_s``."""
    times_s = [perf_counter()]
    while len(times_s) <= count and times_s[-1] - times_s[0] < most_s:
        call()
        times_s.append(perf_counter())
    return times_s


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
    least_s, least_repeats = (job.duration_s, 1) if sustained else (0, job.repeats)
    while repeats < least_repeats or perf_counter() - start_s < least_s:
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


def extras(job: Job, work: Work) -> Iterator[Event]:
    """Times frames and layers, if the job asks for them."""
    if job.frames_s and work.predict:
        places = np.arange(FRAME_WIDTH * FRAME_HEIGHT * 3 // 2, dtype=np.uint32)
        noise = (places * np.uint32(2654435761) >> 24).astype(np.uint8)
        predict = partial(work.predict, Frame(noise, FRAME_WIDTH, FRAME_HEIGHT, "nv21"))
        start_s, *ends_s = _times_of(predict, job.inferences, job.frames_s)
        yield Frames(start_s=start_s, ends_s=ends_s)
    if job.profile_runs:
        if work.profile is None:
            raise InputError(NO_PROFILE)
        yield Profile.model_validate(work.profile(job.profile_runs))
