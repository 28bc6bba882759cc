"""Scoring multiple-choice questions, with no examples in the prompt and no chat template."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from edgekit.binding.chat import PlainTokenizer, tokenizer_of
from edgekit.bundle.folder import Bundle
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.errors import EdgekitError, InputError
from edgekit.files.writing import FileKind, write_text
from edgekit.llm.loading import open_decoder
from edgekit.llm.quality import log_softmax
from edgekit_converters.evaluation.answers import LETTERS
from edgekit_converters.evaluation.questions import Question
from edgekit_zoo.files.tables import as_csv

_Z_95 = 1.959964
_COLUMNS = ("question_id", "predicted_answer", "order_free_answer")

PREDICTIONS = FileKind("a table of predictions", (".csv",), rf"^{','.join(_COLUMNS)}\r\n".encode())

#: A prompt with one ending, as ids, and how many of them are the ending's.
_Ended = tuple[list[int], int]


@dataclass(frozen=True)
class Pick:
    #: The option whose letter is likeliest when all options are listed.
    by_letter: int
    #: The option whose text is likeliest, per character, when no option is shown.
    order_free: int


def _ended(tokenizer: PlainTokenizer, prompt: str, endings: Sequence[str]) -> list[_Ended]:
    start = tokenizer.encode(prompt)
    wholes = [tokenizer.encode(f"{prompt} {ending}") for ending in endings]
    alike = takewhile(lambda ids: len(set(ids)) == 1, zip(start, *wholes, strict=False))
    shared = max(len(list(alike)), 1)
    return [([*tokenizer.start_ids, *ids], len(ids) - shared) for ids in wholes]


def _prompts(tokenizer: PlainTokenizer, question: Question) -> tuple[list[_Ended], list[_Ended]]:
    """Returns the prompts for letters, and those for texts.

    The latter sort their options, so that not even rounding depends on the order.
    """
    letters = LETTERS[: len(question.options)]
    listed = "".join(f"{a}. {b}\n" for a, b in zip(letters, question.options, strict=True))
    lettered = _ended(tokenizer, f"{question.text}\n{listed}Answer:", letters)
    plain = _ended(tokenizer, f"Question: {question.text}\nAnswer:", sorted(question.options))
    return lettered, plain


def answer(bundle: Bundle, questions: Sequence[Question], threads: int | None) -> list[Pick]:
    text = bundle.decoder.text
    # A question that spells a control token, such as HTML's <s>, means the text.
    tokenizer = PlainTokenizer(tokenizer_of(bundle))
    context = text.context_length
    for question in questions:
        longest = max(len(ids) for side in _prompts(tokenizer, question) for ids, _ in side)
        if (context := max(context, longest)) > text.max_context_length:
            raise InputError(
                f"{question.id} has {longest} tokens, and this model takes "
                f"{text.max_context_length}. Leave it out, or convert with a longer --context."
            )
    session = open_decoder(bundle.decoder, threads=threads, context=context)

    @lru_cache(1)  # The letters all follow the same ids.
    def predicted(ids: tuple[int, ...], rows: int) -> Array:
        return log_softmax(session.logits(ids, rows))

    def log_probs(endings: list[_Ended]) -> Array:
        session.reset()
        counts = ((ids, max(count, 1)) for ids, count in endings)
        sums = [predicted(tuple(ids[:-1]), n)[np.arange(n), ids[-n:]].sum() for ids, n in counts]
        if not np.isfinite(sums).all():
            raise EdgekitError("The model's output is not finite. Convert it again with more bits.")
        return np.array(sums)

    picks = []
    for question in track(questions, "Answering"):
        letters, texts = map(log_probs, _prompts(tokenizer, question))
        options = sorted(question.options)
        best = options[int((texts / list(map(len, options))).argmax())]
        picks.append(Pick(int(letters.argmax()), question.options.index(best)))
    return picks


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """Returns the 95% confidence interval of a share of right answers."""
    middle = right + _Z_95**2 / 2
    half = _Z_95 * math.sqrt(right * (count - right) / count + _Z_95**2 / 4)
    low, high = ((middle + side) / (count + _Z_95**2) for side in (-half, half))
    return max(low, 0), min(high, 1)


def _figures(pairs: Sequence[tuple[Question, Pick]]) -> dict[str, Any]:
    figures: dict[str, Any] = {"questions": len(pairs)}
    answered = [(q.options, q.answer, pick) for q, pick in pairs if q.answer is not None]
    rights = {
        "accuracy": sum(pick.by_letter == right for _, right, pick in answered),
        "order_free_accuracy": sum(o[pick.order_free] == o[right] for o, right, pick in answered),
    }
    for key, right in rights.items():
        figures[key] = right / len(answered) if answered else None
        figures[f"{key}_interval"] = [*wilson_interval(right, len(answered))] if answered else None
    return figures


def summarize(questions: Sequence[Question], picks: Sequence[Pick]) -> dict[str, Any]:
    pairs, subjects = list(zip(questions, picks, strict=True)), dict[str, list[Any]]()
    for pair in pairs:
        subjects.setdefault(pair[0].subject, []).append(pair)
    figures = _figures(pairs)
    return figures | {
        "chance": fmean(1 / len(question.options) for question in questions),
        "subjects": {subject: _figures(own) for subject, own in subjects.items()},
        "unmeasured": {k: "the questions have no answers" for k, v in figures.items() if v is None},
    }


def write_predictions(path: Path, questions: Sequence[Question], picks: Sequence[Pick]) -> None:
    """The first two columns are those that Mobile-MMLU's leaderboard takes."""
    pairs = zip(questions, picks, strict=True)
    rows = ((q.id, LETTERS[pick.by_letter], LETTERS[pick.order_free]) for q, pick in pairs)
    write_text(path, as_csv([_COLUMNS, *rows]), PREDICTIONS)
