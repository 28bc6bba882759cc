"""Timing prefill and decode."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.folder import Bundle
from edgekit._errors import InputError
from edgekit._host import cpu_name
from edgekit._runner.conversations import Talker
from edgekit._runner.protocol import Job, Loaded, Trial
from edgekit._runner.workloads import Step, Work, WrongResults
from edgekit._text.decoder import Decoder
from edgekit._text.loading import open_decoder
from edgekit._text.model import TextModel
from edgekit._text.self_check import reference_kl
from edgekit._text.split_decoder import SplitDecoder


def load_work(job: Job, bundle: Bundle, threads: int, start_s: float) -> Work:
    manifest, text = bundle.manifest, bundle.runnable.text
    longest = job.prompt_tokens + job.new_tokens if job.workload in ("fixed", "sustained") else 0
    if longest > text.max_context_length:
        raise InputError(
            f"{job.prompt_tokens} prompt tokens and {job.new_tokens} new ones do not fit this "
            f"model's context of {text.max_context_length}. Lower --prompt-tokens or "
            "--new-tokens."
        )
    context = max(text.context_length, longest)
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
        raise WrongResults(job.bundle, f"KL {kl:.3g}", f"{reference.max_kl:.3g}")
    loaded = Loaded(
        target=manifest.target,
        quant=manifest.quant,
        cpu=cpu_name(),
        threads=threads,
        context=context,
        load_s=load_s,
        reference_kl=kl,
        lanes=split.processors if split else {},
    )

    def load() -> TextModel:
        again = open_decoder(bundle.runnable, threads=threads, context=context)
        return TextModel(bundle, again, threads)

    if job.workload == "conversation":
        talker = Talker(model, job)
        return Work(loaded, talker.repeat, {"conversation": talker.step}, load)
    prompt = np.resize(reference.prompt_ids, job.prompt_tokens)

    def repeat(number: int) -> list[Trial]:
        trial = time_trial(decoder, prompt, job.new_tokens)
        if split:
            trial.timeline = [span for span in split.timeline if span.start_s >= trial.start_s]
        if text.tiling and job.workload == "fixed":
            trial.tile_s = model._seconds_per_tile()
        return [trial]

    def prefill() -> int:
        return time_trial(decoder, prompt, 1).prompt_tokens

    def decode() -> int:
        """After the prompt, which prefill has left in the cache."""
        decoder.truncate(len(prompt))
        token = prompt[-1:]
        for _ in range(job.new_tokens - 1):
            token = decoder.extend(token).argmax(axis=1)
        return decoder.length - len(prompt)

    steps: dict[str, Step] = {"prefill": prefill} | (
        {"decode": decode} if job.new_tokens > 1 else {}
    )
    return Work(loaded, repeat, steps, load)


def time_trial(
    decoder: Decoder,
    prompt: Array,
    new_tokens: int,
    *,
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
        warmup=False,
        prompt_tokens=len(prompt),
        new_tokens=decoder.length - len(prompt) + 1,
        start_s=start,
        first_token_s=first_token,
        end_s=clock(),
    )
