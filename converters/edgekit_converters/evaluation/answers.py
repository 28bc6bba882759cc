"""Which option a question's answer means. One reading has to fit the whole file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from edgekit.errors import InputError

LETTERS = "ABCDEFGHIJ"

AnswerForm = Literal["letter", "text", "from-0", "from-1"]

_MEANINGS = {
    "letter": "a letter",
    "text": "the option's own value",
    "from-0": "a position counted from 0",
    "from-1": "a position counted from 1",
}


@dataclass(frozen=True)
class Given:
    """An answer and its options, with the types that the file gave them."""

    place: str
    answer: Any
    options: Sequence[Any]
    #: Whether the options were one list, whose positions count from 0 unless they cannot.
    listed: bool

    def index(self, form: AnswerForm) -> int | None:
        answer, count = str(self.answer).strip(), len(self.options)
        if form == "text":
            texts = [str(option).strip() for option in self.options]
            comparable = isinstance(self.answer, str) or self.answer in self.options
            return texts.index(answer) if comparable and answer in texts else None
        marks = {letter: index for index, letter in enumerate(LETTERS[:count])}
        if form != "letter":
            first = 0 if form == "from-0" else 1
            marks |= {str(first + index): index for index in range(count)}
        return marks.get(answer.removesuffix(".0").strip("().").upper())  # pandas writes 2.0.


def right_options(answers: Sequence[Given], form: AnswerForm | None) -> list[int]:
    """Returns the index of each question's right option.

    ``form`` is what the user said that the answers are.
    """
    forms = [form] if form else get_args(AnswerForm)
    readings = {form: [given.index(form) for given in answers] for form in forms}
    fitting = {form: found for form, found in readings.items() if None not in found}
    if not fitting:
        best = min(readings, key=lambda form: readings[form].count(None))
        raise _misfit(answers[readings[best].index(None)], best)
    if "from-0" in fitting and all(given.listed for given in answers):
        fitting.pop("from-1", None)
    (one, indices), *others = fitting.items()
    for other, rival in others:
        for given, ours, theirs in zip(answers, indices, rival, strict=True):
            if ours != theirs:
                raise InputError(
                    f"{given.place}: the answer {given.answer!r} may be {_MEANINGS[one]}, which is "
                    f"option {LETTERS[ours or 0]}, or {_MEANINGS[other]}, which is option "
                    f"{LETTERS[theirs or 0]}. Say which: --answers {one} or --answers {other}."
                )
    return [index or 0 for index in indices]


def _misfit(given: Given, form: AnswerForm) -> InputError:
    problem = f"is no letter from A to {LETTERS[len(given.options) - 1]}"
    if form != "letter":
        problem = f"names no option as {_MEANINGS[form]}"
    return InputError(f"{given.place}: the answer {str(given.answer)[:40]!r} {problem}.")
