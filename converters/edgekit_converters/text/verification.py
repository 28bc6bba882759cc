"""The gate: the compiled bundle against the float checkpoint, on text that nothing else saw."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.folder import Runnable
from edgekit._bundle.manifest import Harm, Method, Reference, Verification
from edgekit._progress import report
from edgekit._text.self_check import log_softmax
from edgekit_converters.gate import BLAMED, judged
from edgekit_converters.text.chunk_sizes import SCORED_TOKENS, AtSize
from edgekit_converters.text.float_model import FloatModel
from edgekit_converters.text.forward import final_states, logits_from
from edgekit_converters.text.quality import Quality
from edgekit_converters.text.schemes import Job
from edgekit_converters.text.scratch import Scratch
from edgekit_converters.text.sensitivity import Scheme, measure_harm

VERIFICATION_WINDOWS = 8

_REFERENCE_TOKENS, _REFERENCE_TOP = 48, 8
# Quantized kernels round differently on each CPU, and a short prompt is a noisy sample.
_REFERENCE_SLACK = 3
_BLAME_TOKENS = 128


#: Runs a compiled model on windows of ids. For each window that it takes, in order, it gives
#: the logits of as many leading positions as it can afford.
Execute = Callable[[Runnable, Sequence[Array]], Iterator[Array]]


def float_truths(
    job: Job, source: FloatModel, windows: Sequence[Array], passage: Array
) -> Iterator[Array]:
    """The logits at the end of the passage, and then those of each window.

    ``source`` is the checkpoint as it was read, so that the passes are checked too.
    """
    kept, context = Scratch(job.scratch.folder / "truths"), job.settings.context

    def run() -> None:
        for number, hidden in enumerate(final_states(source, [passage, *windows], context)):
            kept.put(str(number), hidden if number else hidden[:, -SCORED_TOKENS:])

    origin = job.checkpoint.source
    key = "truths", origin.sha256, [ids.tolist() for ids in (passage, *windows)], context
    job.cache.fill(kept.folder, f"float outputs of {origin.name}", key, run)
    return logits_from(source, (kept.get(str(number)) for number in range(1 + len(windows))))


def verify(
    outputs: Iterator[Array | AtSize],
    truths: Iterator[Array],
    windows: Sequence[Array],
    job: Job,
    method: Method,
    scope: str | None,
) -> tuple[Verification, Reference]:
    settings, quality, reference, size_bytes = job.settings, Quality(), None, 0
    passage_truth, chunk_kl = next(truths), dict[int, float | None]()

    def of_windows() -> Iterator[Array]:
        for output in outputs:
            if isinstance(output, AtSize):
                chunk_kl[output.tokens] = output.kl_from(passage_truth)
            else:
                yield output

    for number, (logits, window, truth) in enumerate(
        zip(of_windows(), windows, truths, strict=False), 1
    ):
        quality.add(logits, truth, window[1 : len(logits) + 1])
        size_bytes += len(
            job.checkpoint.tokenizer.decode(window[1 : len(logits) + 1].tolist()).encode()
        )
        reference = reference or _reference(window, truth, settings.max_kl)
        report("Verifying", number, len(windows))
    assert reference is not None
    verification = Verification(
        status="failed",
        method=method,
        scope=scope,
        data=settings.verify_data.name if settings.verify_data else "built-in text",
        tokens=quality.tokens,
        kl=quality.kl,
        top1_agreement=quality.top1_agreement,
        bits_per_byte=quality.bits_per_byte(size_bytes),
        chunk_kl=chunk_kl,
        max_kl=settings.max_kl,
        min_agreement=settings.min_agreement,
    )
    return judged(verification), reference


def _reference(window: Array, truth: Array, max_kl: float) -> Reference:
    log_probs = np.nan_to_num(log_softmax(truth[:_REFERENCE_TOKENS]))
    top = np.argsort(-log_probs, axis=1)[:, :_REFERENCE_TOP]
    return Reference(
        prompt_ids=window[:_REFERENCE_TOKENS].tolist(),
        top_ids=top.tolist(),
        top_log_probs=np.take_along_axis(log_probs, top, axis=1).astype(float).round(5).tolist(),
        max_kl=_REFERENCE_SLACK * max(max_kl, 1e-4),
    )


def with_worst_layers(
    result: Verification, model: FloatModel, scheme: Scheme, window: Array, context: int
) -> Verification:
    with np.errstate(all="ignore"):
        harm = measure_harm(model, scheme, window[None, :_BLAME_TOKENS], context)
    ranked = sorted(harm, key=lambda name: -np.nan_to_num(harm[name], nan=np.inf))
    worst = [
        Harm(name=name, kl=harm[name] if np.isfinite(harm[name]) else None)
        for name in ranked[:BLAMED]
        if harm[name] != 0
    ]
    return result.model_copy(update={"worst_layers": worst})
