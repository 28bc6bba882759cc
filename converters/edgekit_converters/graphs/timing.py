"""Whether a quantized graph is faster than its float one, on this machine."""

import statistics
import time
from collections.abc import Callable
from itertools import pairwise

from edgekit_converters.graphs.samples import Sample

_ROUNDS = 5
_ROUND_S = 0.1


def latency_s(run: Callable[[Sample], object], sample: Sample, span_s: float = _ROUND_S) -> float:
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
