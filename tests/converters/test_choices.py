"""Multiple-choice files and their scores. The questions are model-written."""

import csv
import io
import json
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from edgekit import InputError
from edgekit.bundle.folder import open_bundle
from edgekit_converters.evaluation.choices import answer, wilson_interval
from edgekit_converters.evaluation.questions import parse_questions, read_questions
from tests.support import tiny
from tests.support.tools import cli, cli_json

ROWS = [
    ["Which is a river?", "the Nile", "an oak", "Mars", "a violin", "A"],
    ['What does "two, then three" make?', "1", "5", "9", "0", "B"],
    ["Bees make\nwhat?", "silk", "wool", "honey; wax", "ink", "C"],
    ["Ice is frozen what?", "sand", "air", "oil", "water", "D"],
]
HEADER = ["Question", "A", "B", "C", "D", "Answer"]


def table(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


def essence(questions):
    return [[q.text, *q.options, "ABCD"[q.answer]] for q in questions]


def records(rows):
    return [{"question": r[0], "choices": r[1:5], "answer": "ABCD".index(r[5])} for r in rows]


_CELL = st.text('xyz ,;"\u00e9\n', min_size=1, max_size=6).map(lambda text: f"<{text}>")
_ROW = st.tuples(*[_CELL] * 5, st.sampled_from("ABCD")).map(list)


_NUMBERED = [["question", *(f"Choice {first + n}" for n in range(4)), "answer"] for first in (0, 1)]
_HEAD = st.lists(st.sampled_from([HEADER, *_NUMBERED]), max_size=1)


@given(st.lists(_ROW, min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans(), _HEAD)
def test_every_layout_gives_the_same_questions(rows, separator, titled, head):
    lines = [["My questions"], []] * titled + head + rows + [[""] * 6]
    for text in (
        table(lines, delimiter=separator),
        json.dumps(records(rows)),
        json.dumps([record | {"answer": float(record["answer"])} for record in records(rows)]),
        "\n".join(map(json.dumps, records(rows))),
    ):
        assert essence(parse_questions(text, "f")) == rows


def test_a_numbered_column_does_not_replace_a_lettered_option():
    text = table([[*HEADER, "Answer 2"], [*ROWS[0], "a second opinion"]])
    assert essence(parse_questions(text, "f")) == ROWS[:1]


@given(st.text('AB01,;"{}[]:\n\r\0 ', max_size=30), st.sampled_from(["", "question,A,B,answer\n"]))
def test_any_text_gives_questions_or_a_refusal(text, start):
    try:
        assert all(len(q.options) >= 2 for q in parse_questions(start + text, "f"))
    except InputError as error:
        assert str(error).startswith("f")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([HEADER], "no questions"),
        ([*ROWS, [*ROWS[0][:5], "E"]], "line 6: the answer 'E' is no letter from A to D"),
        ([*ROWS, [*ROWS[0], "more"]], "line 6: it has more cells"),
        ([HEADER, ROWS[0], ROWS[1][:5]], "has no answer, and other questions have one"),
        ([HEADER, [*ROWS[0][:5], "2"]], "--answers from-0 or --answers from-1"),
        ([["only", "words"]], "must have rows"),
        ([["version https://git-lfs"], ["size 1"]], "git lfs pull"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, rows, message):
    (tmp_path / "q.csv").write_text(table(rows), "utf-8", newline="")
    with pytest.raises(InputError, match=message):
        read_questions(tmp_path / "q.csv")


def test_picks_are_those_of_transformers_and_one_ignores_the_order(float_bundle, checkpoint):
    def log_prob(prompt, ending):
        start, whole = (tiny.tokenizer().encode(text) for text in (prompt, f"{prompt} {ending}"))
        rows = torch.tensor(tiny.logits(checkpoint, whole)).log_softmax(-1)
        return sum(float(rows[n - 1, whole[n]]) for n in range(len(start), len(whole)))

    questions, bundle = parse_questions(table(ROWS), "f"), open_bundle(float_bundle)
    for question, pick in zip(questions, answer(bundle, questions, 1), strict=True):
        listed = "".join(f"{a}. {b}\n" for a, b in zip("ABCD", question.options, strict=True))
        letters = [log_prob(f"{question.text}\n{listed}Answer:", letter) for letter in "ABCD"]
        texts = [
            log_prob(f"Question: {question.text}\nAnswer:", o) / len(o) for o in question.options
        ]
        assert (pick.by_letter, pick.order_free) == (np.argmax(letters), np.argmax(texts))
    shuffled = [replace(questions[0], options=order) for order in permutations(ROWS[0][1:5])]
    picks = answer(bundle, shuffled, 1)
    assert len({q.options[p.order_free] for q, p in zip(shuffled, picks, strict=True)}) == 1


@pytest.mark.parametrize(("right", "count"), [(0, 5), (3, 10), (7, 7), (260, 1000)])
def test_intervals_are_scipys(right, count):
    theirs = binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right, count) == pytest.approx(tuple(theirs), abs=1e-6)


def test_mmlus_folder_and_mobile_mmlus_file_without_answers(bundle, tmp_path):
    for name, rows in {"test/a_test": ROWS[:3], "test/b_test": ROWS[3:], "dev/a_dev": ROWS}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.csv").write_text(table(rows), "utf-8", newline="")
    scores = cli_json("eval", bundle, "--task", "choice", "--data", tmp_path)
    assert {name: own["questions"] for name, own in scores["subjects"].items()} == {"a": 3, "b": 1}
    assert "95% interval" in cli("eval", bundle, "--task", "choice", "--data", tmp_path).stdout

    rows = [["question_id", *HEADER[:5]], *([f"=q{n}", *row[:5]] for n, row in enumerate(ROWS))]
    (file := tmp_path / "mobile.csv").write_text(table(rows), "utf-8-sig", newline="")
    arguments = "eval", bundle, "--task", "choice", "--data", file
    assert "--predictions" in cli_json(*arguments, exit_code=2)["error"]
    assert cli_json(*arguments, "--predictions", tmp_path / "out.csv")["accuracy"] is None
    saved = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines()))
    assert [row["question_id"] for row in saved] == [f"'=q{n}" for n in range(4)]
    rights = [row["predicted_answer"] == right[5] for row, right in zip(saved, ROWS, strict=True)]
    assert scores["accuracy"] == np.mean(rights)
