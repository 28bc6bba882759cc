"""The gate: the compiled bundle against the float checkpoint, on text that nothing else saw."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.folder import Runnable
from edgekit._bundle.manifest import Harm, Method, Reference, Verification
from edgekit._load import open_decoder
from edgekit._progress import report
from edgekit._text.self_check import log_softmax
from edgekit_converters.gate import BLAMED, judged
from edgekit_converters.recipe import Settings
from edgekit_converters.text.float_model import FloatModel
from edgekit_converters.text.forward import float_logits
from edgekit_converters.text.quality import Quality
from edgekit_converters.text.sensitivity import Scheme, measure_harm

VERIFICATION_WINDOWS = 8

_DECODED_TOKENS = 8
_REFERENCE_TOKENS, _REFERENCE_TOP = 48, 8
# Quantized kernels round differently on each CPU, and a short prompt is a noisy sample.
_REFERENCE_SLACK = 3
_BLAME_TOKENS = 128


#: Runs a compiled model on windows of ids. For each window that it takes, in order, it gives
#: the logits of as many leading positions as it can afford. The path is a scratch folder.
Execute = Callable[[Runnable, Sequence[Array], Path], Iterator[Array]]


def execute_here(model: Runnable, windows: Sequence[Array], scratch: Path) -> Iterator[Array]:
    """The last tokens go in one by one, because decode has kernels of its own."""
    decoder = open_decoder(model)
    for ids in windows:
        decoder.truncate(0)
        pieces = np.split(ids, range(max(len(ids) - _DECODED_TOKENS, 1), len(ids)))
        yield np.concatenate([decoder.extend(piece, logits=len(piece)) for piece in pieces])


def verify(
    outputs: Iterator[Array],
    source: FloatModel,
    windows: Sequence[Array],
    settings: Settings,
    method: Method,
    scope: str | None,
) -> tuple[Verification, Reference]:
    """``source`` is the checkpoint as it was read, so that the passes are checked too."""
    quality, reference = Quality(), None
    truths = float_logits(source, windows, settings.context)
    for number, (logits, window, truth) in enumerate(
        zip(outputs, windows, truths, strict=False), 1
    ):
        quality.add(logits, truth, window[1 : len(logits) + 1])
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
