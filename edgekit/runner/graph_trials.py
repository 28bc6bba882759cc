"""Timing a model that gives its whole result in one call."""

from functools import partial
from pathlib import Path
from time import perf_counter

from edgekit.bundle.folder import Bundle
from edgekit.errors import InputError
from edgekit.files.text import read_text
from edgekit.llm.options import LoadOptions
from edgekit.runner.protocol import Job
from edgekit.runner.references import probe_error
from edgekit.runner.workloads import Work, WrongResults, inference_work
from edgekit.tasks import task_named


def load_work(job: Job, bundle: Bundle, folder: Path, threads: int) -> Work:
    task, probe = task_named(bundle.manifest.task), bundle.manifest.probe
    assert probe is not None
    if job.workload == "conversation":
        raise InputError(f"This bundle is {task.noun}, which cannot hold a conversation.")
    load = partial(task.load, bundle, threads, LoadOptions())
    start_s, model = perf_counter(), load()
    load_s = perf_counter() - start_s
    shapes = {}
    if task.form == "encoder":
        infer = partial(model.embed, read_text(bundle.folder / probe.input))
        error = probe_error(probe.expected, [infer()])
    else:
        from edgekit.tasks.tensors import fitted_inputs, probe_inputs  # This import needs Pillow.

        inputs = probe_inputs(bundle.folder, probe, model)
        named = fitted_inputs(bundle.manifest.parts[0].inputs, inputs)
        shapes = {name: list(values.shape) for name, values in named.items()}
        infer = partial(model.run, inputs)
        error = probe_error(probe.expected, infer().values())
    if not error <= probe.max_error:
        raise WrongResults(job.bundle, f"{error:.2%}", f"{probe.max_error:.2%}")
    found = {"reference_error": error, "input_shapes": shapes}
    return inference_work(job, infer, load_s, found, load)
