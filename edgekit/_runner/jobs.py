"""A job from its start to its last event."""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

from edgekit._bundle.folder import open_bundle
from edgekit._host import peak_rss_bytes
from edgekit._load import checked_threads
from edgekit._runner.protocol import Event, Finished, Job


def run_job(job: Job) -> Iterator[Event]:
    start_s = perf_counter()
    bundle = open_bundle(Path(job.bundle))
    hashing_s = perf_counter() - start_s
    if bundle.manifest.task == "text":
        from edgekit._runner.text_trials import run_trials
    else:
        from edgekit._runner.graph_trials import run_trials
    # Importing is no part of loading a model.
    yield from run_trials(job, bundle, checked_threads(job.threads), perf_counter() - hashing_s)
    yield Finished(peak_rss_bytes=peak_rss_bytes())
