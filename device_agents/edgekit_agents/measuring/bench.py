"""One benchmark, or one check, of one bundle on one device."""

import os
import secrets
from pathlib import Path
from typing import Any

from edgekit.bundle.manifest import MANIFEST_NAME
from edgekit.common.progress import report
from edgekit.errors import InputError
from edgekit.files.schema import validate
from edgekit.files.writing import check_writable
from edgekit.runner.protocol import Inferences, Loaded, Trial, parse_events
from edgekit_agents.devices import DeviceSpec, Settings
from edgekit_agents.measuring.measurement import (
    Conditions,
    Generation,
    Measurement,
    Subject,
    Workload,
    bundle_subject,
)
from edgekit_agents.measuring.outcomes import Outcome
from edgekit_agents.measuring.results import BenchResult
from edgekit_agents.measuring.station import Station
from edgekit_agents.measuring.trace import TRACE, write_trace
from edgekit_agents.status import DeviceError

_NO_WAITING = {"cooldown_s": 0, "min_battery_pct": 0, "timeout_s": 86_400}


def run_once(
    subject: Subject, device: str, workload: Workload, energy: bool = False, **fixed: object
) -> Outcome:
    """``fixed`` has fields of ``Settings``."""
    settings = validate(Settings, fixed, "The benchmark")
    station = Station(DeviceSpec.from_url(device))
    measurement = Measurement(
        run_id=secrets.token_hex(8),
        name=str(subject.files[MANIFEST_NAME].parent),
        subject=subject,
        workload=workload,
        settings=settings,
        conditions=Conditions.model_validate({"energy": energy, **_NO_WAITING}),
    )
    report(f"Running on {device}", 0, 1)
    try:
        outcome = station.run(measurement)
    finally:
        station.release(measurement.run_id)
        station.close()
    if outcome.status in ("bad-input", "no-runner"):
        raise InputError(outcome.message)
    if outcome.status != "ok":
        raise DeviceError(outcome.status, outcome.message)
    return outcome


def bench(
    bundle: str | os.PathLike[str],
    *,
    device: str = "local",
    prompt_tokens: int = 512,
    new_tokens: int = 128,
    threads: int | None = None,
    cores: str | None = None,
    performance_mode: str | None = None,
    repeats: int = 5,
    warmup: int = 1,
    trace: str | os.PathLike[str] | None = None,
    in_order: bool = False,
    inferences: int = 40,
    energy: bool = False,
    allow_fallback: bool = False,
    **generation: Any,
) -> BenchResult:
    """Times a bundle in a fresh process. The result's attributes are the keys of ``--json``.

    ``generation`` may be ``draft``, ``prompt_lookup``, ``kv_budget`` and ``kv_policy``.
    """
    if not isinstance(repeats, int) or not 1 <= repeats <= 10_000:
        raise InputError(f"repeats must be from 1 to 10,000, not {repeats!r}.")
    sizes: dict[str, Any] = {"prompt_tokens": prompt_tokens, "new_tokens": new_tokens}
    sizes |= {"inferences": inferences, "warmup": warmup, "runs": repeats, "in_order": in_order}
    sizes["allow_fallback"] = allow_fallback
    workload = validate(Workload, {"kind": "fixed", **sizes}, "The benchmark")
    if trace is not None:
        check_writable(Path(trace), TRACE)
    subject = bundle_subject(Path(bundle))
    subject = subject.generating(validate(Generation, generation, "The benchmark"))
    fixed = {"threads": threads, "cores": cores, "performance_mode": performance_mode}
    outcome = run_once(subject, device, workload, energy, **fixed)
    if trace is not None:
        events = list(parse_events(outcome.files["out.0"]))
        [lanes] = (event.lanes for event in events if isinstance(event, Loaded))
        *_, last = (event for event in events if isinstance(event, Trial | Inferences))
        write_trace(Path(trace), last, lanes)
    assert outcome.result is not None
    return outcome.result
