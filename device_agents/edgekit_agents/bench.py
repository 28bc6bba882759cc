"""One benchmark of one bundle on one device."""

import os
from pathlib import Path

from edgekit._errors import EdgekitError, InputError
from edgekit._progress import report
from edgekit._runner.protocol import Failed, Finished, Inferences, Job, Loaded, Trial
from edgekit._schema import validate
from edgekit_agents.device import open_device
from edgekit_agents.results import BenchResult, summarize
from edgekit_agents.trace import write_trace


def bench(
    bundle: str | os.PathLike[str],
    *,
    device: str = "local",
    prompt_tokens: int = 512,
    new_tokens: int = 128,
    threads: int | None = None,
    repeats: int = 5,
    warmup: int = 1,
    trace: str | os.PathLike[str] | None = None,
    in_order: bool = False,
    inferences: int = 40,
) -> BenchResult:
    """Time a bundle in a fresh process. The result's attributes are the keys of ``--json``."""
    settings = {
        "bundle": str(Path(bundle).expanduser().absolute()),
        "threads": threads,
        "prompt_tokens": prompt_tokens,
        "new_tokens": new_tokens,
        "warmup": warmup,
        "repeats": repeats,
        "in_order": in_order,
        "inferences": inferences,
    }
    job = validate(Job, settings, "The benchmark")
    if trace is not None and not Path(trace).parent.is_dir():
        raise InputError(f"Cannot write the trace: there is no folder {Path(trace).parent}.")
    loaded, finished = None, None
    trials: list[Trial | Inferences] = []
    for event in open_device(device).run(job):
        match event:
            case Loaded():
                loaded = event
            case Trial() | Inferences():
                trials.append(event)
            case Finished():
                finished = event
            case Failed():
                bad_input = event.exit_code == InputError.exit_code
                raise (InputError if bad_input else EdgekitError)(event.message)
        report("Timing", len(trials), warmup + repeats)
    if loaded is None or finished is None:
        raise EdgekitError("The runner stopped before it had finished.")
    if trace is not None:
        write_trace(Path(trace), trials[-1], loaded.lanes)
    return summarize(job, device, loaded, trials, finished)
