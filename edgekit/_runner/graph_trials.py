"""Timing a model that is one graph."""

from functools import partial
from time import perf_counter

from edgekit._bundle.folder import Bundle
from edgekit._errors import InputError
from edgekit._host import cpu_name
from edgekit._load import graph_model
from edgekit._runner.protocol import Inferences, Job, Loaded
from edgekit._runner.workloads import Work, WrongResults
from edgekit._vision.self_check import probe_error, probe_inputs


def load_work(job: Job, bundle: Bundle, threads: int, start_s: float) -> Work:
    if job.workload == "conversation":
        raise InputError(f"A model for {bundle.manifest.task} cannot hold a conversation.")
    manifest, model = bundle.manifest, graph_model(bundle, threads)
    load_s = perf_counter() - start_s
    probe = manifest.probe
    assert probe is not None
    inputs = probe_inputs(bundle.folder, probe, model)
    error = probe_error(probe.expected, model.run(inputs).values())
    if not error <= probe.max_error:
        raise WrongResults(job.bundle, f"{error:.2%}", f"{probe.max_error:.2%}")
    loaded = Loaded(
        task=manifest.task,
        target=manifest.target,
        quant=manifest.quant,
        cpu=cpu_name(),
        threads=threads,
        load_s=load_s,
        reference_error=error,
    )

    def infer() -> int:
        model.run(inputs)
        return 0

    def repeat(number: int) -> list[Inferences]:
        times = [perf_counter()]
        for _ in range(job.inferences):
            infer()
            times.append(perf_counter())
        return [Inferences(warmup=False, start_s=times[0], ends_s=times[1:])]

    return Work(loaded, repeat, {"inference": infer}, partial(graph_model, bundle, threads))
