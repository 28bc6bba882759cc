"""The C library's reader of JSON and its SHA-256, against Python's."""

import ctypes
import hashlib
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgekit.native import build
from tests.support.tools import program, run

TEXT = st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=20)
NUMBERS = st.integers(-(2**53), 2**53) | st.floats(-1e100, 1e100).filter(lambda x: abs(x) > 1e-100)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)


class Json(ctypes.Structure):
    _fields_ = ("at", ctypes.c_void_p), ("end", ctypes.c_void_p)


class Digest(ctypes.Structure):
    _fields_ = (("hex", ctypes.c_char * 65),)


@pytest.fixture(scope="module")
def c(tmp_path_factory):
    path = tmp_path_factory.mktemp("json") / "json.so"
    sources = (build.SOURCES / f"{n}.c" for n in ("api/json", "api/sha256", "processor", "posix"))
    run(program("clang-19"), "-O1", "-shared", "-fPIC", "-ffreestanding", *sources, "-o", path)
    library = ctypes.CDLL(str(path))
    for name in ("read", "member", "first", "next"):
        getattr(library, f"json_{name}").restype = Json
    library.sha256.restype = Digest
    return library


def read(c, content):
    return c.json_read(content, ctypes.c_size_t(len(content)))


def assert_reads_as(c, value, expected):
    number, text = ctypes.c_double(), ctypes.create_string_buffer(100)
    assert bool(c.json_is_set(value)) == (expected is not None and expected is not False)
    assert c.json_text(value, text, ctypes.c_size_t(100)) == isinstance(expected, str)
    assert c.json_number(value, ctypes.byref(number)) == (type(expected) in (int, float))
    if isinstance(expected, str):
        assert text.value.decode() == expected
    elif type(expected) in (int, float):
        assert number.value == pytest.approx(expected, abs=0, rel=1e-14 * (type(expected) is float))
    elif isinstance(expected, dict):
        for key, inner in expected.items():
            assert_reads_as(c, c.json_member(value, key.encode()), inner)
        assert not c.json_member(value, b"a key that is longer than any drawn").at
    elif isinstance(expected, list):
        item = c.json_first(value)
        for inner in expected:
            assert_reads_as(c, item, inner)
            item = c.json_next(item)
        assert not item.at


@given(VALUES, st.booleans(), st.sampled_from([None, 0, "\t"]))
def test_a_document_reads_as_in_python(c, value, escaped, indent):
    content = json.dumps(value, ensure_ascii=escaped, indent=indent).encode()
    assert_reads_as(c, read(c, content), value)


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
        json.loads(text)
    except ValueError:
        assert not read(c, text.encode()).at
    else:
        assert read(c, text.encode()).at


def test_nesting_has_a_limit(c):
    assert [bool(read(c, b"[" * n + b"]" * n).at) for n in (64, 65, 10**6)] == [True, False, False]


def test_sha256_at_every_edge_of_a_block(c):
    for size in (*range(130), 100_000):
        content = random.Random(size).randbytes(size)
        ours = c.sha256(content, ctypes.c_size_t(size)).hex.decode()
        assert ours == hashlib.sha256(content).hexdigest()
