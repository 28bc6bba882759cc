"""Multiple-choice questions, in the layouts of MMLU and Mobile-MMLU."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit._errors import InputError
from edgekit._files import read_text

LETTERS = "ABCDEFGHIJ"
MAX_BYTES = 128 << 20

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
_MOST_TITLE_ROWS = 10
_OPTION = re.compile(r"(?:option|choice|answer)?([a-j])|(?:option|choice|answer)([0-9]|10)")
_SYNONYMS = {"options": "choices", "category": "subject", "topic": "subject", "questionid": "id"}
_SYNONYMS |= dict.fromkeys(("correctanswer", "answerkey", "label", "target"), "answer")

#: A record's place in its file, and its values by key.
_Row = tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Question:
    id: str
    subject: str
    text: str
    options: tuple[str, ...]
    #: Mobile-MMLU's public files have none.
    answer: int | None


def read_questions(path: Path) -> list[Question]:
    """Of MMLU's own folder, only ``test`` is read."""
    path = path.expanduser()
    if path.suffix.lower() == ".parquet":
        raise InputError(f"{path} is Parquet. Save it as CSV or JSON Lines.")
    files = [path]
    if path.is_dir():
        folder = path / "test" if (path / "test").is_dir() else path
        files = sorted(p for p in folder.rglob("[!.]*") if p.suffix.lower() in _SUFFIXES)
        if not files:
            raise InputError(f"{path} has no {', '.join(_SUFFIXES)} file of questions.")
    found = [q for file in files for q in parse_questions(read_text(file, MAX_BYTES), str(file))]
    if 0 < len(open_ones := [q.id for q in found if q.answer is None]) < len(found):
        raise InputError(f"In {path}, {open_ones[0]} has no answer, and other questions have one.")
    return found


def parse_questions(text: str, name: str) -> list[Question]:
    rows = _json_rows(text, name) if re.match(r"\s*(\[\s*)?\{", text) else _table_rows(text, name)
    if not rows:
        raise InputError(f"{name} holds no questions.")
    subject = re.sub(r"_(test|dev|val)$", "", Path(name).stem)
    first = _first_number([row for _, row in rows])
    return [
        _question(row, f"{name}, {place}", f"{subject}-{number}", subject, first)
        for number, (place, row) in enumerate(rows, 1)
    ]


def _keys(names: Iterable[str]) -> list[str]:
    """An option's key is its letter, also where they are numbered from 0 or from 1."""
    plain = [re.sub("[^a-z0-9]", "", name.lower()) for name in names]
    marks = {key: found[1] or found[2] for key in plain if (found := _OPTION.fullmatch(key))}
    marks = {key: mark for key, mark in marks.items() if mark.isalpha()} or marks
    first = 0 if "0" in marks.values() else 1
    letters = {str(first + index): letter for index, letter in enumerate(LETTERS)}
    known = _SYNONYMS | {key: letters.get(mark, mark.upper()) for key, mark in marks.items()}
    return [known.get(key, key) for key in plain]


def _json_rows(text: str, name: str) -> list[_Row]:
    rows, place = list[_Row](), ""
    try:
        if text.lstrip().startswith("["):
            values = [(f"question {n}", value) for n, value in enumerate(json.loads(text), 1)]
        else:
            values = []
            for number, line in enumerate(text.split("\n"), 1):
                place = f", line {number}"
                values += [(place[2:], json.loads(line))] if line.strip() else []
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}{place} is not valid JSON: {error}.") from error
    for place, value in values:
        if not isinstance(value, dict):
            raise InputError(f"{name}, {place}: a question must be an object.")
        rows.append((place, dict(zip(_keys(value), value.values(), strict=True))))
    return rows


def _table_rows(text: str, name: str) -> list[_Row]:
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(f"line {reader.line_num}", [c.strip() for c in cells]) for cells in reader]
        except csv.Error:
            continue
        lines = [(place, cells) for place, cells in lines if any(cells)]
        for start, (_, cells) in enumerate(lines[:_MOST_TITLE_ROWS]):
            keys = _keys(cells)
            if "question" in keys and ("choices" in keys or {"A", "B"} <= set(keys)):
                return _named(lines[start + 1 :], keys, name)
            if keys := _mmlu_keys(cells):
                return _named(lines[start:], keys, name)
            if sum(map(bool, cells)) > 3:  # It is no title, and skipping it would lose a question.
                break
    raise InputError(
        f"{name} must have rows of a question, its options and the answer's letter, or a header "
        "with question, A, B, C, D and answer."
    )


def _mmlu_keys(cells: Sequence[str]) -> list[str]:
    filled = [index for index, cell in enumerate(cells) if cell]
    letters = list(LETTERS[: max(filled[-1] - filled[0] - 1, 0)])
    fits = len(letters) >= 2 and cells[filled[-1]].upper() in letters
    return [*[""] * filled[0], "question", *letters, "answer"] if fits else []


def _named(lines: list[tuple[str, list[str]]], keys: list[str], name: str) -> list[_Row]:
    for place, cells in lines:
        if any(cells[len(keys) :]):
            raise InputError(f"{name}, {place}: it has more cells than the first row.")
    return [(place, dict(zip(keys, cells, strict=False))) for place, cells in lines]


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _answer(row: Mapping[str, Any]) -> str:
    """pandas saves whole numbers with a point."""
    return _text(row.get("answer")).removesuffix(".0")


def _first_number(rows: Sequence[Mapping[str, Any]]) -> int | None:
    """That of option A, for answers that are numbers. In a list of choices it is 0."""
    answers = {_answer(row) for row in rows}
    if "0" in answers or "choices" in rows[0]:
        return 0
    return 1 if str(sum(letter in rows[0] for letter in LETTERS)) in answers else None


def _options(row: Mapping[str, Any]) -> list[str]:
    given = row.get("choices", [row.get(letter) for letter in LETTERS])
    if isinstance(given, str):
        try:
            given = json.loads(given)
        except (ValueError, RecursionError):
            return []
    options = list(map(_text, given)) if isinstance(given, list) else []
    while options and not options[-1]:
        options.pop()
    return options


def _question(
    row: Mapping[str, Any], place: str, name: str, subject: str, first: int | None
) -> Question:
    text, options, given = _text(row.get("question")), _options(row), _answer(row)
    if not (text and all(options) and 2 <= len(options) <= len(LETTERS)):
        raise InputError(f"{place}: it needs a question, and 2 to {len(LETTERS)} options.")
    answers = {letter: index for index, letter in enumerate(LETTERS[: len(options)])}
    if first is not None:
        answers |= {str(first + index): index for index in range(len(options))}
    answer = answers.get(given.strip("().").upper())
    if answer is None and given:
        last = LETTERS[len(options) - 1]
        raise InputError(f"{place}: the answer {given[:40]!r} is no letter from A to {last}.")
    name, subject = _text(row.get("id")) or name, _text(row.get("subject")) or subject
    return Question(name, subject, text, tuple(options), answer)
