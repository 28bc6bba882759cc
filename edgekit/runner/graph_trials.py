"""Timing a model that is one graph."""

from functools import partial
from pathlib import Path
from time import perf_counter

from edgekit.bundle.folder import Bundle
from edgekit.errors import InputError
from edgekit.llm.options import LoadOptions
from edgekit.runner.protocol import Job
from edgekit.runner.workloads import Work, WrongResults, inference_work
from edgekit.tasks import task_named
from edgekit.tasks.tensors import probe_inputs
from edgekit.vision.distance import probe_error


def load_work(job: Job, bundle: Bundle, folder: Path, threads: int) -> Work:
    task, probe = task_named(bundle.manifest.task), bundle.manifest.probe
    assert probe is not None
    if job.workload == "conversation":
        raise InputError(f"This bundle is {task.noun}, which cannot hold a conversation.")
    load = partial(task.load, bundle, threads, LoadOptions())
    start_s, model = perf_counter(), load()
    load_s, inputs = perf_counter() - start_s, probe_inputs(bundle.folder, probe, model)
    error = probe_error(probe.expected, model.run(inputs).values())
    if not error <= probe.max_error:
        raise WrongResults(job.bundle, f"{error:.2%}", f"{probe.max_error:.2%}")
    return inference_work(job, partial(model.run, inputs), load_s, {"reference_error": error}, load)
