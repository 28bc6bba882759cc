"""Multiple-choice questions, in the layouts of MMLU and Mobile-MMLU."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from edgekit.errors import InputError
from edgekit.files.text import parse_json, parse_json_lines, read_text
from edgekit_converters.evaluation.answers import LETTERS, AnswerForm, Given, right_options
from edgekit_zoo.files.folders import data_files
from edgekit_zoo.files.literals import parse_literal
from edgekit_zoo.files.tables import MOST_TITLE_ROWS, Row, read_table

MAX_BYTES = 128 << 20

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
_ROW_NUMBER = re.compile(r"#?\d{1,9}[.)]?")
_ENOUGH_TO_REPEAT = 8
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


def read_questions(path: Path, answers: AnswerForm | None = None) -> list[Question]:
    """Reads a file or a folder of questions. Of MMLU's own folder, only ``test`` is read."""
    path = path.expanduser()
    if path.suffix.lower() == ".parquet":
        raise InputError(f"{path} is Parquet. Save it as CSV or JSON Lines.")
    files = [path]
    if path.is_dir():
        folder = path / "test" if (path / "test").is_dir() else path
        files = data_files(folder, _SUFFIXES)
        if not files:
            raise InputError(f"{path} has no {', '.join(_SUFFIXES)} file of questions.")
    found: list[Question] = []
    for file in files:
        found += parse_questions(read_text(file, MAX_BYTES), str(file), answers)
    if 0 < len(open_ones := [q.id for q in found if q.answer is None]) < len(found):
        raise InputError(f"In {path}, {open_ones[0]} has no answer, and other questions have one.")
    return found


def parse_questions(text: str, name: str, answers: AnswerForm | None = None) -> list[Question]:
    rows = _json_rows(text, name) if re.match(r"\s*(\[\s*)?\{", text) else _table_rows(text, name)
    if not rows:
        raise InputError(f"{name} holds no questions.")
    subject = re.sub(r"_(test|dev|val)$", "", Path(name).stem)
    questions, given = [], {}
    for number, (place, row) in enumerate(rows):
        options = _options(row)
        questions.append(_question(row, options, place, f"{subject}-{number + 1}", subject))
        if _text(row.get("answer")):
            given[number] = Given(place, row["answer"], options, listed="choices" in row)
    for number, right in zip(given, right_options(list(given.values()), answers), strict=True):
        questions[number] = replace(questions[number], answer=right)
    return questions


def _keys(names: Iterable[str]) -> list[str]:
    """Returns the standard key for each of a file's column names.

    An option's key is its letter, also where they are numbered from 0 or from 1.
    """
    plain = [re.sub("[^a-z0-9]", "", name.lower()) for name in names]
    marks = {key: found[1] or found[2] for key in plain if (found := _OPTION.fullmatch(key))}
    marks = {key: mark for key, mark in marks.items() if mark.isalpha()} or marks
    first = 0 if "0" in marks.values() else 1
    letters = {str(first + index): letter for index, letter in enumerate(LETTERS)}
    known = _SYNONYMS | {key: letters.get(mark, mark.upper()) for key, mark in marks.items()}
    return [known.get(key, key) for key in plain]


def _json_rows(text: str, name: str) -> list[_Row]:
    if text.lstrip().startswith("["):
        values = [(f"{name}, question {n}", v) for n, v in enumerate(parse_json(text, name), 1)]
    else:
        values = parse_json_lines(text, name)
    rows: list[_Row] = []
    for place, value in values:
        if not isinstance(value, dict):
            raise InputError(f"{place}: a question must be an object.")
        _check_one_answer(keys := _keys(value), name)
        rows.append((place, dict(zip(keys, value.values(), strict=True))))
    return rows


def _check_one_answer(keys: list[str], name: str) -> None:
    if keys.count("answer") > 1:
        raise InputError(
            f"{name} has two of answer, correct_answer, answer_key, label and target, and either "
            "could hold the right answers. Remove one, or rename it."
        )


def _table_rows(text: str, name: str) -> list[_Row]:
    if (table := read_table(text, name, partial(_layout, name))) is None:
        raise InputError(
            f"{name} must have rows of a question, its options and the answer's letter, or a "
            "header with question, A, B, C, D and answer."
        )
    skipped, keys = table.layout
    rows = table.rows[skipped:]
    _check_one_answer(keys, name)
    for row in rows:
        if any(row.cells[len(keys) :]):
            raise InputError(f"{name}, line {row.line}: it has more cells than the first row.")
    return [(f"{name}, line {r.line}", dict(zip(keys, r.cells, strict=False))) for r in rows]


def _layout(name: str, rows: list[Row]) -> tuple[int, list[str]] | None:
    """Returns how many rows come before the first question, and the key of each column."""
    for start, row in enumerate(rows[:MOST_TITLE_ROWS]):
        keys = _keys(row.cells)
        if "question" in keys and ("choices" in keys or {"A", "B"} <= set(keys)):
            return start + 1, keys
        filled = [column for column, cell in enumerate(row.cells) if cell]
        letters = list(LETTERS[: max(filled[-1] - filled[0] - 1, 0)])
        if len(letters) >= 2 and row.cells[filled[-1]].upper() in letters:
            return start, _keys_without_header(rows[start:], filled[0], filled[-1], name)
        if len(filled) > 3:  # The row is no title, and skipping it would lose a question.
            break
    return None


def _keys_without_header(rows: list[Row], first: int, last: int, name: str) -> list[str]:
    """Names the columns of MMLU's layout, which may have a row number before it."""
    leading, following = ([row.cell(column) for row in rows] for column in (first, first + 1))
    numbered = all(map(_ROW_NUMBER.fullmatch, leading)) and len(set(leading)) == len(rows)
    if numbered and last - first > 3 and _most(following, r".*[ ?].*"):
        later = _keys_without_header(rows, first + 1, last, name)[first + 1 :]
        return [*[""] * first, "id", *later]
    # An id or a subject is one word beside a sentence, asks nothing, or repeats.
    if (
        numbered
        or (_most(leading, r"(?a)[\w.#-]+") and _most(following, r".* .*"))
        or (_most(following, r".*\?") and not _most(leading, r".*\?.*"))
        or (len(rows) >= _ENOUGH_TO_REPEAT and 2 * len(set(leading)) < len(set(following)))
    ):
        raise InputError(
            f"{name} has no header, and its question could be {leading[0][:40]!r} or "
            f"{following[0][:40]!r}. Add a header, such as id,question,A,B,C,D,answer."
        )
    return [*[""] * first, "question", *LETTERS[: last - first - 1], "answer"]


def _most(cells: Sequence[str], pattern: str) -> bool:
    return 2 * sum(bool(re.fullmatch(pattern, cell[-200:], re.S)) for cell in cells) > len(cells)


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _options(row: Mapping[str, Any]) -> list[Any]:
    given = row.get("choices", [row.get(letter) for letter in LETTERS])
    given = parse_literal(given) if isinstance(given, str) else given
    options = list(given) if isinstance(given, list | tuple) else []
    while options and not _text(options[-1]):
        options.pop()
    return [] if any(isinstance(option, dict | list) for option in options) else options


def _question(
    row: Mapping[str, Any], options: list[Any], place: str, name: str, subject: str
) -> Question:
    """Makes a question without its answer, as only the whole file tells how to read that."""
    text, texts = _text(row.get("question")), tuple(map(_text, options))
    if not (text and all(texts) and 2 <= len(texts) <= len(LETTERS)):
        raise InputError(f"{place}: it needs a question, and 2 to {len(LETTERS)} options.")
    name, subject = _text(row.get("id")) or name, _text(row.get("subject")) or subject
    return Question(name, subject, text, texts, None)
