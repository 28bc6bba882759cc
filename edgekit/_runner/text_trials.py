"""Timing prefill and decode."""

from collections.abc import Callable, Iterator
from time import perf_counter

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.folder import Bundle
from edgekit._errors import EdgekitError, InputError
from edgekit._host import cpu_name
from edgekit._load import open_decoder
from edgekit._runner.protocol import Event, Job, Loaded, Trial
from edgekit._text.decoder import Decoder
from edgekit._text.model import TextModel
from edgekit._text.self_check import reference_kl
from edgekit._text.split_decoder import SplitDecoder


def run_trials(job: Job, bundle: Bundle, threads: int, start_s: float) -> Iterator[Event]:
    manifest, text = bundle.manifest, bundle.runnable.text
    if job.prompt_tokens + job.new_tokens > text.max_context_length:
        raise InputError(
            f"{job.prompt_tokens} prompt tokens and {job.new_tokens} new ones do not fit this "
            f"model's context of {text.max_context_length}. Lower --prompt-tokens or "
            "--new-tokens."
        )
    context = max(text.context_length, job.prompt_tokens + job.new_tokens)
    decoder = open_decoder(bundle.runnable, threads=threads, context=context)
    # The whole model stays loaded, tokenizer too, so that time and memory are an app's.
    model = TextModel(bundle, decoder, threads)
    load_s = perf_counter() - start_s

    split = decoder if isinstance(decoder, SplitDecoder) else None
    if split:
        split.in_order = job.in_order
    reference = manifest.reference
    assert reference is not None
    kl = reference_kl(reference, model.logits(reference.prompt_ids[:context]))
    if not kl <= reference.max_kl:
        raise EdgekitError(
            f"{job.bundle} computes wrong results on this machine, so it was not timed: its "
            f"reference outputs are off by KL {kl:.3g}, and {reference.max_kl:.3g} is allowed."
        )
    yield Loaded(
        target=manifest.target,
        quant=manifest.quant,
        cpu=cpu_name(),
        threads=threads,
        context=context,
        load_s=load_s,
        reference_kl=kl,
        lanes=split.processors if split else {},
    )
    prompt = np.resize(reference.prompt_ids, job.prompt_tokens)
    for number in range(job.warmup + job.repeats):
        trial = time_trial(decoder, prompt, job.new_tokens, warmup=number < job.warmup)
        if split:
            trial.timeline = [span for span in split.timeline if span.start_s >= trial.start_s]
        if text.tiling:
            trial.tile_s = model._seconds_per_tile()
        yield trial


def time_trial(
    decoder: Decoder,
    prompt: Array,
    new_tokens: int,
    *,
    warmup: bool = False,
    clock: Callable[[], float] = perf_counter,
) -> Trial:
    """Greedy decoding from an empty cache, which ignores stop ids."""
    decoder.truncate(0)
    start = clock()
    token = decoder.extend(prompt).argmax(axis=1)
    first_token = clock()
    for _ in range(new_tokens - 1):
        token = decoder.extend(token).argmax(axis=1)
    return Trial(
        warmup=warmup,
        prompt_tokens=len(prompt),
        new_tokens=decoder.length - len(prompt) + 1,
        start_s=start,
        first_token_s=first_token,
        end_s=clock(),
    )
