"""Timing a loose file. It has no reference outputs, so only its outputs' finiteness is checked."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from edgekit.common.arrays import Array
from edgekit.common.shapes import OpenShape, described_input
from edgekit.engines.engine import FailingAs
from edgekit.engines.litert import lm as litert_lm
from edgekit.errors import EdgekitError, InputError
from edgekit.llm.loading import open_stock_decoder
from edgekit.loose.files import LooseFile
from edgekit.loose.inputs import UnfitInputs, declared_shapes, fillings, made_up, shapes_for
from edgekit.loose.opening import LooseGraph, loading, open_loose_decoder, open_loose_graph
from edgekit.runner.protocol import Job, Trial
from edgekit.runner.text_trials import fixed_steps, time_reply
from edgekit.runner.workloads import Work, inference_work

#: As in a bundle, so that both hold a cache of one size where the file leaves the choice.
_USUAL_CONTEXT = 2048


def load_work(job: Job, file: LooseFile, threads: int, held: ExitStack) -> Work:
    """``held`` is closed when the work is over."""
    if job.workload == "conversation":
        raise InputError(f"Only a bundle holds conversations, and {file.path} is a loose file.")
    if file.format == "litertlm":
        return _in_litert_lm(job, file, threads, held)
    return _decoder_work(job, file, threads) if file.is_text else _graph_work(job, file, threads)


def _has_nan(outputs: Iterable[Array]) -> bool:
    """An ONNX graph may also give lists and maps, which are not looked into."""
    arrays = (values for values in outputs if isinstance(values, np.ndarray))
    return any(np.isnan(values).any() for values in arrays if values.dtype.kind == "f")


def _check_room(job: Job, file: LooseFile, context: int | None) -> None:
    if context and job.workload != "check" and job.prompt_tokens + job.new_tokens > context:
        raise InputError(
            f"{job.prompt_tokens} prompt tokens and {job.new_tokens} new ones do not fit the "
            f"context of {file.path}, which is {context}. Ask for fewer."
        )


def _first_call(
    job: Job, file: LooseFile, graph: LooseGraph, declared: Mapping[str, OpenShape | None]
) -> tuple[dict[str, float], dict[str, Array], dict[str, Array]]:
    """Returns fillings that the graph takes, the inputs that they make, and their outputs.

    Integers are ones, which suit a count or a divisor, or else zeros, which suit any table.
    """
    faults = []
    ones, zeros = (fillings(graph.inputs, declared, job.loose, number) for number in (1, 0))
    for filled in [ones] if ones == zeros else [ones, zeros]:
        inputs = made_up(graph.inputs, filled)
        try:
            if not _has_nan((outputs := graph.engine.compute(inputs)).values()):
                return filled, inputs, outputs
            faults.append("It gives NaN, which damaged weights do too")
        except EdgekitError as error:
            faults.append(str(error).strip().rstrip("."))
    tried = "; ".join(described_input(p.name, p.shape, ones.get(p.name)) for p in graph.inputs)
    raise UnfitInputs(
        f"{file.path} does not run on made-up inputs: {tried}. {faults[0]}. Give sizes that it "
        "takes with `shape=`, or an input's value with `fill='NAME=N'`."
    )


def _graph_work(job: Job, file: LooseFile, threads: int) -> Work:
    declared = declared_shapes(file)  # Beside a loaded model, reading it would raise the peak.
    load = partial(open_loose_graph, file, threads, shapes_for(file, job.loose))
    start_s, graph = perf_counter(), load()
    load_s = perf_counter() - start_s
    filled, inputs, outputs = _first_call(job, file, graph, declared)
    details = {
        f"{side} {name}": f"{values.dtype} {list(values.shape)}"
        for side, arrays in (("Input", inputs), ("Output", outputs))
        for name, values in arrays.items()
        if isinstance(values, np.ndarray)
    }
    for name, value in filled.items():
        details[f"Input {name}"] += f", filled with {value:g}"
    shapes = {port.name: port.shape for port in graph.inputs}
    found = {"task": "tensors", "details": details, "input_shapes": shapes, "input_fills": filled}
    return inference_work(job, partial(graph.engine.compute, inputs), load_s, found, load)


def _decoder_work(job: Job, file: LooseFile, threads: int) -> Work:
    longest = 0 if job.workload == "check" else job.prompt_tokens + job.new_tokens
    load = partial(open_loose_decoder, file, threads, max(longest, _USUAL_CONTEXT))
    start_s, engine = perf_counter(), load()
    load_s, session = perf_counter() - start_s, open_stock_decoder(engine)
    _check_room(job, file, engine.context)
    ids = np.random.default_rng(0).integers(engine.vocab_size, size=job.prompt_tokens).tolist()
    if _has_nan([session.logits(ids[:2], rows=1)]):
        raise InputError(f"{file.path} gives NaN, so its weights are damaged. Export it again.")

    def repeat(number: int) -> list[Trial]:
        session.reset()
        return [time_reply(session, ids, job.new_tokens)[0]]

    details = {"Vocabulary": f"{engine.vocab_size:,} tokens"}
    found = {
        "context": engine.context,
        "quant": getattr(engine, "description", ""),
        "details": details,
    }
    return Work(load_s, found, repeat, fixed_steps(session, ids, job), load)


def _in_litert_lm(job: Job, file: LooseFile, threads: int, held: ExitStack) -> Work:
    """LiteRT-LM's own benchmark times it, as only that runs every such file."""
    runner, is_check = litert_lm.library(), job.workload == "check"
    prompt, new = (2, 2) if is_check else (job.prompt_tokens, job.new_tokens)
    options = held.enter_context(litert_lm.on_the_cpu(threads))
    opened = partial(runner.Benchmark, str(file.path), prefill_tokens=prompt, decode_tokens=new)

    def trial_of(benchmark: Any) -> Trial:
        """Runs one trial. The prefill gives no token, so the first comes a step of decode later."""
        with FailingAs(InputError, f"LiteRT-LM cannot run {file.path}"):
            rates, end_s = benchmark.run(), perf_counter()
        step_s = 1 / rates.last_decode_tokens_per_second
        first_token_s = end_s - (new - 1) * step_s
        start_s = first_token_s - step_s - prompt / rates.last_prefill_tokens_per_second
        times = {"start_s": start_s, "first_token_s": first_token_s, "end_s": end_s}
        return Trial(warmup=False, prompt_tokens=prompt, new_tokens=new, **times)

    with loading(file), runner.ModelInfo(file.path) as facts:
        context = facts.max_context_tokens or None
    _check_room(job, file, context)
    start_s, benchmark = perf_counter(), held.enter_context(opened(**options))
    load_s = trial_of(benchmark).start_s - start_s  # LiteRT-LM loads on its first run.
    steps = {"reply": lambda: trial_of(benchmark).new_tokens}
    return Work(load_s, {"context": context}, lambda _: [trial_of(benchmark)], steps, None)
