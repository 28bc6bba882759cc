"""Whether a quantized graph is faster than its float one, on this machine."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import TypeVar

from edgekit.bundle.manifest import Part
from edgekit.common.host import default_threads
from edgekit.engines.engine import open_engine
from edgekit.errors import warn
from edgekit_converters.calibration.samples import Sample
from edgekit_converters.emitters.onnx.graph_file import save_graph
from edgekit_converters.schemes.graph import QuantizedGraph
from edgekit_converters.storage.workspace import Workspace

_Input = TypeVar("_Input")

_ROUNDS = 5
_ROUND_S = 0.1
_CLEARLY_SLOWER = 0.97


def latency_s(run: Callable[[_Input], object], sample: _Input, span_s: float = _ROUND_S) -> float:
    time.sleep(0.05)  # The threads of the session before it spin for a while.
    run(sample)
    times = [time.perf_counter()]
    while len(times) < 2 or times[-1] - times[0] < span_s:
        run(sample)
        times.append(time.perf_counter())
    return statistics.median(end - start for start, end in pairwise(times))


def speedup(
    ours: Callable[[Sample], object], floats: Callable[[Sample], object], sample: Sample
) -> float:
    ratios = [latency_s(floats, sample) / latency_s(ours, sample) for _ in range(_ROUNDS)]
    return round(statistics.median(ratios), 2)


def timed_against_float(made: QuantizedGraph, part: Part, work: Workspace, quant: str) -> float:
    """Returns the speed-up, and warns if the quantized graph is slower."""
    (folder := work.scratch / "float").mkdir()
    open_part = partial(open_engine, threads=default_threads())
    ours = open_part(work.bundle, part).compute
    floats = open_part(folder, save_graph(made.job.model, folder)).compute
    ratio = speedup(ours, floats, next(iter(made.job.samples.verification)))
    if ratio < _CLEARLY_SLOWER:
        warn(
            f"On this machine {quant} is slower than float: it runs at {ratio:.2f} times "
            "the speed. Measure both on the device."
        )
    return ratio
