"""Labels, tables of labels, preprocessing and shapes, as people write them."""

import csv
import io
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgekit import InputError
from edgekit.common.shapes import parse_shapes
from edgekit_converters.tasks.datasets.label_table import parse_label_table
from edgekit_zoo.vision.label_files import parse_labels
from edgekit_zoo.vision.open_sizes import parse_open_sizes
from edgekit_zoo.vision.preprocessing import parse_preprocess, read_preprocess

NAMES = st.from_regex(r"[a-z]{3,6}é?( [a-z]{3}|, [a-z]{4})?z", fullmatch=True)


@given(st.lists(NAMES, min_size=2, max_size=12, unique=True))
def test_labels_in_every_layout(names):
    numbered = list(enumerate(names))
    for text in (
        "\n".join(names),
        "label\n\n" + "\n".join(names) + "\n\n",
        "\n".join(f"{n} {name}" for n, name in numbered),
        "id,name\n" + "\n".join(f'{n},"{name}"' for n, name in reversed(numbered)),
        json.dumps(names),
        json.dumps({"id2label": dict(numbered)}),
        json.dumps({name: n for n, name in numbered}),
    ):
        assert parse_labels(text, "labels") == names


@given(
    labels=st.lists(NAMES | st.integers(0, 999).map(str), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t"),
    header=st.sampled_from(
        [None, ("file", "label"), ("File Name", "CLASS"), ("image_id", "target")]
    ),
    title=st.booleans(),
)
def test_a_table_in_every_layout(labels, separator, header, title):
    rows = [(f"dir/photo {n}.JPG", label) for n, label in enumerate(labels)]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerows([*[("My photos", "")] * title, *filter(None, [header]), ("", ""), *rows])
    assert [(row.file, row.label) for row in parse_label_table(file.getvalue(), "t")] == rows


@given(st.dictionaries(st.sampled_from(["x", "a.b:0"]), st.lists(st.integers(1, 999), min_size=1)))
def test_shapes(shapes):
    for between in ",x":
        text = " ".join(f"{name}={between.join(map(str, s))}" for name, s in shapes.items())
        assert parse_shapes(text) == shapes


@given(st.integers(1, 600), st.lists(st.floats(0.01, 1), min_size=3, max_size=3))
def test_preprocessing_as_words_is_that_of_a_mapping(size, mean):
    words = f"SIZE={size}, mean=[{', '.join(map(repr, mean))}] std=0.5 filter=Bicubic"
    mapping = {"size": size, "mean": mean, "std": [0.5] * 3, "interpolation": "bicubic"}
    assert parse_preprocess(words).settled() == read_preprocess(mapping).settled()


def test_means_on_a_scale_of_255_are_understood():
    assert parse_preprocess("size=8 mean=127.5 std=127.5").settled().std == [0.5] * 3


@pytest.mark.parametrize(
    "parse",
    [
        lambda text: parse_labels(text, "f"),
        lambda text: parse_label_table(text, "f"),
        lambda text: parse_preprocess(text).settled(),
        parse_shapes,
        parse_open_sizes,
    ],
)
@given(st.lists(st.sampled_from([*'01,;="{}[]: \nx-.', "size", "mean", "file", "label", "a.jpg"])))
def test_anything_else_is_an_input_error(parse, pieces):
    with suppress(InputError):
        assert parse("".join(pieces)) is not None
