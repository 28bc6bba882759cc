"""From a runner's events to the figures that ``bench`` reports."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

from pydantic import BaseModel

from edgekit._plan.schedule import idle_shares
from edgekit._runner.protocol import Finished, Job, Loaded, Trial

_NO_SENSORS = "no power or thermal sensor was read"


class Sample(BaseModel):
    """One timed repeat."""

    prompt_tokens: int
    new_tokens: int
    time_to_first_token_ms: float
    latency_ms: float
    prefill_tokens_per_s: float
    decode_tokens_per_s: float | None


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
    target: str
    quant: str
    device: str
    cpu: str
    threads: int
    context: int
    prompt_tokens: int
    new_tokens: int
    #: Tokens in the cache when decode began.
    decode_depth: int
    load_ms: float
    time_to_first_token_ms: float
    latency_ms: float
    prefill_tokens_per_s: float
    decode_tokens_per_s: float | None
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


def _sample(trial: Trial) -> Sample:
    prefill_s, decoded = trial.first_token_s - trial.start_s, trial.new_tokens - 1
    return Sample(
        prompt_tokens=trial.prompt_tokens,
        new_tokens=trial.new_tokens,
        time_to_first_token_ms=1000 * prefill_s,
        latency_ms=1000 * (trial.end_s - trial.start_s),
        prefill_tokens_per_s=trial.prompt_tokens / prefill_s,
        decode_tokens_per_s=decoded / (trial.end_s - trial.first_token_s) if decoded else None,
    )


def summarize(
    job: Job, device: str, loaded: Loaded, trials: Sequence[Trial], finished: Finished
) -> BenchResult:
    samples = [_sample(trial) for trial in trials if not trial.warmup]
    figures = (
        "time_to_first_token_ms",
        "latency_ms",
        "prefill_tokens_per_s",
        "decode_tokens_per_s",
    )
    series = {
        name: [value for sample in samples if (value := getattr(sample, name)) is not None]
        for name in figures
    }
    unmeasured = dict.fromkeys(("energy_j", "max_temp_c", "throttled"), _NO_SENSORS)
    if not series["decode_tokens_per_s"]:
        unmeasured["decode_tokens_per_s"] = "the only new token came out of prefill"
    if finished.peak_rss_bytes is None:
        unmeasured["peak_rss_bytes"] = "this system does not report it"
    idle = [idle_shares(trial.timeline) for trial in trials if trial.timeline and not trial.warmup]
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
            "prompt_tokens": job.prompt_tokens,
            "new_tokens": job.new_tokens,
            "decode_depth": job.prompt_tokens,
            "load_ms": 1000 * loaded.load_s,
            "spread": {name: Spread(min=min(v), max=max(v)) for name, v in series.items() if v},
            "peak_rss_bytes": finished.peak_rss_bytes,
            "unmeasured": unmeasured,
            "samples": samples,
            "lanes": lanes,
        }
    )
