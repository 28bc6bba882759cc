"""A bundle's quality on a text, by the method of llama-perplexity."""

from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

from edgekit._arrays import Array
from edgekit._bundle.folder import Bundle
from edgekit._bundle.manifest import Source
from edgekit._errors import EdgekitError
from edgekit._files import read_text
from edgekit._progress import report
from edgekit._text.chat_template import template_of
from edgekit._text.decoder import Decoder
from edgekit._text.loading import open_decoder
from edgekit._text.tokenizer import Tokenizer
from edgekit_converters.text.corpus import WINDOW_TOKENS, Windows, read_corpus
from edgekit_converters.text.float_model import FloatModel
from edgekit_converters.text.forward import float_logits
from edgekit_converters.text.quality import Quality
from edgekit_zoo.checkpoint import open_checkpoint
from edgekit_zoo.provenance import check_same, spelled


@dataclass(frozen=True)
class Evaluation:
    windows: int
    window_tokens: int
    tokens: int
    perplexity: float | None
    float_perplexity: float | None
    kl: float | None
    top1_agreement: float | None
    #: The reason for each ``None`` above.
    unmeasured: dict[str, str]


def evaluate(
    bundle: Bundle,
    data: Path,
    *,
    source: str | None = None,
    base: str | None = None,
    windows: int | None = None,
    window_tokens: int | None = None,
    threads: int | None = None,
) -> Evaluation:
    text = bundle.runnable.text
    size = window_tokens or min(WINDOW_TOKENS, text.context_length)
    tokenizer = Tokenizer(read_text(bundle.folder / text.tokenizer), text.tokenizer)
    cut = Windows(tokenizer, text.vocab_size, size).leading(
        read_corpus(data, template_of(text)), str(data), windows
    )
    try:
        model, no_float = float_source(bundle.manifest.source, source, base), None
    except EdgekitError as error:
        if source or base:
            raise
        model, no_float = None, f"the float source is not at hand; give --source. {error}"

    context = max(size, text.context_length)
    decoder = open_decoder(bundle.runnable, threads=threads, context=context)
    quality = Quality()
    truths = float_logits(model, cut, context) if model else repeat(None)
    for number, (window, truth) in enumerate(zip(cut, truths, strict=False), 1):
        score_window(quality, decoder, window, truth)
        report("Evaluating", number, len(cut))

    compared = {
        "float_perplexity": quality.float_perplexity if model else None,
        "kl": quality.kl if model else None,
        "top1_agreement": quality.top1_agreement if model else None,
    }
    figures = {"perplexity": quality.perplexity, **compared}
    unmeasured = {
        name: no_float if no_float and name in compared else "the output was not finite"
        for name, value in figures.items()
        if value is None
    }
    return Evaluation(len(cut), len(cut[0]), quality.tokens, unmeasured=unmeasured, **figures)


def score_window(quality: Quality, decoder: Decoder, window: Array, truth: Array | None) -> None:
    """Only the second half is scored, so that every token has some context."""
    first = len(window) // 2
    decoder.truncate(0)
    logits = decoder.extend(window, logits=len(window) - first)
    quality.add(logits, None if truth is None else truth[first:], window[first + 1 :])


def float_source(recorded: Source, source: str | None, base: str | None) -> FloatModel:
    """A bundle is untrusted, so what only its manifest names is never downloaded."""
    if recorded.base and not base and not source:
        base = spelled(recorded.base)
    checkpoint = open_checkpoint(source or spelled(recorded), base, offline=source is None)
    check_same(checkpoint.source, recorded)
    return FloatModel(checkpoint.spec, checkpoint.weights)
