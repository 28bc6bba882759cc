"""Several models on one device, as ratios of runs that were next to each other in time."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

from pydantic import BaseModel

from edgekit_agents.measuring.figures.intervals import ratio_interval
from edgekit_agents.measuring.figures.results import BenchResult

FIGURES = (
    *("prefill_tokens_per_s", "decode_tokens_per_s", "latency_ms", "frame_ms", "load_ms"),
    *("model_rss_bytes", "peak_rss_bytes", "energy_j"),
)


class Ratio(BaseModel):
    """The first model's figure over this one's, with its 95% interval."""

    ratio: float
    low: float
    high: float


class Contender(BaseModel):
    bundle: str
    size_bytes: int | None
    #: Why it must not be chosen, whatever its figures.
    disqualified: str
    #: The median over the rounds, of each figure that all of them have.
    figures: dict[str, float]
    #: The first model has none.
    ratios: dict[str, Ratio]
    results: list[BenchResult]


class Comparison(BaseModel):
    format_version: Literal[1] = 1
    rounds: int
    models: list[Contender]


def running_order(models: int, rounds: int) -> list[int]:
    """Every other round goes backwards, so that a device's drift favours none."""
    return [n for turn in range(rounds) for n in range(models)[:: -1 if turn % 2 else 1]]


def compare(names: Sequence[str], results: Sequence[list[BenchResult]]) -> Comparison:
    def series(rounds: list[BenchResult]) -> dict[str, list[float]]:
        every = {key: [getattr(result, key) for result in rounds] for key in FIGURES}
        return {key: values for key, values in every.items() if all(values)}

    first, models = series(results[0]), list[Contender]()
    for name, rounds in zip(names, results, strict=True):
        own = series(rounds)
        shared = [key for key in own if key in first] if models else []
        intervals = {key: ratio_interval(first[key], own[key]) for key in shared}
        contender = Contender(
            bundle=name,
            size_bytes=rounds[0].size_bytes,
            disqualified=rounds[0].disqualified,
            figures={key: median(values) for key, values in own.items()},
            ratios={
                k: Ratio(ratio=r, low=low, high=high) for k, (r, low, high) in intervals.items()
            },
            results=rounds,
        )
        models.append(contender)
    return Comparison(rounds=len(results[0]), models=models)
