"""From a runner's events to the figures that ``bench`` reports."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import Literal

import numpy as np
from pydantic import BaseModel

from edgekit._plan.schedule import idle_shares
from edgekit._runner.protocol import Finished, Inferences, Job, Loaded, Trial

_NO_SENSORS = "no power or thermal sensor was read"


class Sample(BaseModel):
    """One timed repeat."""

    prompt_tokens: int | None = None
    new_tokens: int | None = None
    inferences: int | None = None
    time_to_first_token_ms: float | None = None
    latency_ms: float
    prefill_tokens_per_s: float | None = None
    decode_tokens_per_s: float | None = None
    tile_ms: float | None = None


class Spread(BaseModel):
    min: float
    max: float


class Lane(BaseModel):
    ran_on: str
    idle_share: float


class BenchResult(BaseModel):
    """Times and rates are medians over ``samples``."""

    format_version: Literal[1] = 1
    bundle: str
    task: str = "text"
    target: str
    quant: str
    device: str
    cpu: str
    threads: int
    context: int | None
    prompt_tokens: int | None
    new_tokens: int | None
    #: Tokens in the cache when decode began.
    decode_depth: int | None
    load_ms: float
    time_to_first_token_ms: float | None
    latency_ms: float
    #: ``p50``, ``p90`` and ``p99`` of single inferences.
    latency_percentiles_ms: dict[str, float] | None = None
    prefill_tokens_per_s: float | None
    decode_tokens_per_s: float | None
    #: For a vision-language model, the encoding of one tile.
    tile_ms: float | None = None
    spread: dict[str, Spread]
    peak_rss_bytes: int | None
    energy_j: float | None = None
    max_temp_c: float | None = None
    throttled: bool | None = None
    #: The reason for each ``None`` above.
    unmeasured: dict[str, str]
    samples: list[Sample]
    #: Of a split prefill. A lane that ran on another processor tells nothing of its own.
    lanes: dict[str, Lane] = {}


def _latencies_ms(trial: Inferences) -> list[float]:
    return [1000 * (end - start) for start, end in pairwise([trial.start_s, *trial.ends_s])]


def _sample(trial: Trial | Inferences) -> Sample:
    if isinstance(trial, Inferences):
        return Sample(inferences=len(trial.ends_s), latency_ms=median(_latencies_ms(trial)))
    prefill_s, decoded = trial.first_token_s - trial.start_s, trial.new_tokens - 1
    return Sample(
        prompt_tokens=trial.prompt_tokens,
        new_tokens=trial.new_tokens,
        time_to_first_token_ms=1000 * prefill_s,
        latency_ms=1000 * (trial.end_s - trial.start_s),
        prefill_tokens_per_s=trial.prompt_tokens / prefill_s,
        decode_tokens_per_s=decoded / (trial.end_s - trial.first_token_s) if decoded else None,
        tile_ms=trial.tile_s and 1000 * trial.tile_s,
    )


def summarize(
    job: Job, device: str, loaded: Loaded, trials: Sequence[Trial | Inferences], finished: Finished
) -> BenchResult:
    timed = [trial for trial in trials if not trial.warmup]
    samples = list(map(_sample, timed))
    figures = (
        "time_to_first_token_ms",
        "latency_ms",
        "prefill_tokens_per_s",
        "decode_tokens_per_s",
        "tile_ms",
    )
    series = {
        name: [value for sample in samples if (value := getattr(sample, name)) is not None]
        for name in figures
    }
    unmeasured = dict.fromkeys(("energy_j", "max_temp_c", "throttled"), _NO_SENSORS)
    is_text = loaded.task == "text"
    single = [ms for trial in timed if isinstance(trial, Inferences) for ms in _latencies_ms(trial)]
    percentiles = {f"p{n}": np.percentile(single, n) for n in (50, 90, 99) if single}
    if not is_text:
        sizes = ("context", "prompt_tokens", "new_tokens", "decode_depth")
        absent = (*sizes, *(name for name in figures if "token" in name))
        unmeasured |= dict.fromkeys(absent, "the model has no tokens")
    elif not series["decode_tokens_per_s"]:
        unmeasured["decode_tokens_per_s"] = "the only new token came out of prefill"
    if not series["tile_ms"]:
        unmeasured["tile_ms"] = "the model has no tiles"
    if is_text:
        unmeasured["latency_percentiles_ms"] = "they are for models without tokens"
    if finished.peak_rss_bytes is None:
        unmeasured["peak_rss_bytes"] = "this system does not report it"
    idle = [
        idle_shares(trial.timeline)
        for trial in timed
        if isinstance(trial, Trial) and trial.timeline
    ]
    lanes = {
        lane: Lane(ran_on=processor, idle_share=median(shares[lane] for shares in idle))
        for lane, processor in loaded.lanes.items()
        if idle
    }
    return BenchResult.model_validate(
        {
            **loaded.model_dump(),
            **{name: median(values) if values else None for name, values in series.items()},
            "bundle": job.bundle,
            "device": device,
            "prompt_tokens": job.prompt_tokens if is_text else None,
            "new_tokens": job.new_tokens if is_text else None,
            "decode_depth": job.prompt_tokens if is_text else None,
            "latency_percentiles_ms": percentiles or None,
            "load_ms": 1000 * loaded.load_s,
            "spread": {name: Spread(min=min(v), max=max(v)) for name, v in series.items() if v},
            "peak_rss_bytes": finished.peak_rss_bytes,
            "unmeasured": unmeasured,
            "samples": samples,
            "lanes": lanes,
        }
    )
