"""A job from its start to its last event."""

import platform
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from time import perf_counter

import numpy as np

from edgekit import __version__
from edgekit._bundle.folder import open_bundle
from edgekit._bundle.manifest import MANIFEST_NAME
from edgekit._engines.onnxruntime import onnxruntime
from edgekit._errors import BundleError
from edgekit._files import sha256_of
from edgekit._host import checked_threads, peak_rss_bytes
from edgekit._load import open_to_run
from edgekit._runner.protocol import Event, Finished, Job, Started
from edgekit._runner.workloads import idle, repeated, timed

#: Distributions, by the module that an engine imports.
_RUNTIMES = {
    "ai_edge_litert": "ai-edge-litert",
    "coremltools": "coremltools",
    "executorch": "executorch",
    "llama_cpp": "llama-cpp-python",
    "mlx": "mlx",
    "onnxruntime_ep_webgpu": "onnxruntime-ep-webgpu",
    "tflite_runtime": "tflite-runtime",
}


def _runtimes() -> dict[str, str]:
    found = {}
    for module in sorted(_RUNTIMES.keys() & sys.modules.keys()):
        with suppress(PackageNotFoundError):
            found[_RUNTIMES[module]] = version(_RUNTIMES[module])
    return found


def run_job(job: Job, folder: Path) -> Iterator[Event]:
    """``folder`` holds the job file."""
    versions = {"edgekit": __version__, "python": platform.python_version()}
    versions |= {"numpy": np.__version__, "onnxruntime": onnxruntime.__version__}
    yield Started(monotonic_s=perf_counter(), unix_s=time.time(), versions=versions)
    if job.phase_s:  # Before any work has warmed the device.
        yield idle(job.phase_s)
    start_s = perf_counter()
    bundle = open_to_run(folder / job.bundle, job.allow_fallback)
    hashing_s = perf_counter() - start_s
    if job.manifest_sha256 not in (None, sha256_of(bundle.folder / MANIFEST_NAME)):
        raise BundleError(f"{job.bundle} was replaced after this job was planned. Start again.")
    if bundle.manifest.task == "text":
        from edgekit._runner.text_trials import load_work
    else:
        from edgekit._runner.graph_trials import load_work
    # Importing is no part of loading a model.
    work = load_work(job, bundle, checked_threads(job.threads), perf_counter() - hashing_s)
    yield work.loaded.model_copy(update={"fallback": bundle.fallback, "versions": _runtimes()})
    if job.workload != "check":
        yield from timed(job, work)
    peak, load = peak_rss_bytes(), work.load
    del work
    if job.phase_s and job.workload != "sustained":

        def load_again() -> int:
            open_bundle(bundle.folder)
            load()
            return 0

        yield repeated("load", load_again, job.phase_s)
    yield Finished(peak_rss_bytes=peak)
