"""The C library's JSON and its SHA-256, against Python's."""

import ctypes
import hashlib
import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgekit.native import build
from tests.support.tools import program, run

TEXT = st.text(st.characters(codec="utf-8"), max_size=20)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | FLOATS | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)


@pytest.fixture(scope="module")
def c(tmp_path_factory):
    path, tool = (
        tmp_path_factory.mktemp("json") / "json.so",
        Path(__file__).with_name("json_tool.c"),
    )
    platform = (build.SOURCES / f"platform/{name}.c" for name in ("processor", "posix"))
    flags = "-shared", "-fPIC", "-ffreestanding", f"-I{build.SOURCES}"
    run(program("clang-19"), *flags, tool, *build.SOURCES.glob("base/*.c"), *platform, "-o", path)
    library = ctypes.CDLL(str(path))
    for function in library.rewritten, library.respelled, library.digest_of:
        function.restype = ctypes.c_char_p
    return library


def rewritten(c, content):
    return c.rewritten(content, ctypes.c_size_t(len(content)))


@given(VALUES, st.booleans(), st.sampled_from([None, 0, "\t"]))
def test_a_document_is_read_and_written_as_in_python(c, value, escaped, indent):
    content = json.dumps(value, ensure_ascii=escaped, indent=indent).encode()
    assert rewritten(c, content) == json.dumps(value, ensure_ascii=False).encode()


@given(FLOATS)
def test_a_number_keeps_its_value(c, number):
    assert json.loads(c.respelled(repr(number).encode())) == number


@settings(max_examples=400)
@given(
    VALUES,
    st.integers(0, 200),
    st.text(' \n\x01"\\u{}[],:-+.e019tn', max_size=3),
    st.integers(0, 2),
)
def test_a_damaged_document_is_refused_exactly_when_python_refuses_it(c, value, at, noise, cut):
    text = json.dumps(value)
    text = text[: at % len(text)] + noise + text[at % len(text) + cut :]
    try:
        value = json.loads(text)
        json.dumps(value, ensure_ascii=False).encode()  # Half of a surrogate pair is no text.
    except ValueError:
        assert rewritten(c, text.encode()) is None
    else:
        assert json.loads(rewritten(c, text.encode())) == value


def test_nesting_has_a_limit(c):
    found = [bool(rewritten(c, b"[" * n + b"]" * n)) for n in (256, 257, 10**6)]
    assert found == [True, False, False]


def test_sha256_at_every_edge_of_a_block(c):
    for size in (*range(130), 100_000):
        content = random.Random(size).randbytes(size)
        ours = c.digest_of(content, ctypes.c_size_t(size)).decode()
        assert ours == hashlib.sha256(content).hexdigest()
