"""Timing a model that is one graph."""

from collections.abc import Iterator
from time import perf_counter

from edgekit._bundle.folder import Bundle
from edgekit._errors import EdgekitError
from edgekit._host import cpu_name
from edgekit._load import graph_model
from edgekit._runner.protocol import Event, Inferences, Job, Loaded
from edgekit._vision.self_check import probe_error, probe_inputs


def run_trials(job: Job, bundle: Bundle, threads: int, start_s: float) -> Iterator[Event]:
    manifest, model = bundle.manifest, graph_model(bundle, threads)
    load_s = perf_counter() - start_s
    probe = manifest.probe
    assert probe is not None
    inputs = probe_inputs(bundle.folder, probe, model)
    error = probe_error(probe.expected, model.run(inputs).values())
    if not error <= probe.max_error:
        raise EdgekitError(
            f"{job.bundle} computes wrong results on this machine, so it was not timed: its "
            f"reference outputs are off by {error:.2%}, and {probe.max_error:.2%} is allowed."
        )
    yield Loaded(
        task=manifest.task,
        target=manifest.target,
        quant=manifest.quant,
        cpu=cpu_name(),
        threads=threads,
        load_s=load_s,
        reference_error=error,
    )
    for number in range(job.warmup + job.repeats):
        times = [perf_counter()]
        for _ in range(job.inferences):
            model.run(inputs)
            times.append(perf_counter())
        yield Inferences(warmup=number < job.warmup, start_s=times[0], ends_s=times[1:])
