import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit.binding.chat import ChatTemplate
from edgekit.files.text import decode_text, parse_json_object, read_text


@pytest.mark.parametrize(
    "source",
    [
        "{{ cycler.__init__.__globals__.os.getcwd() }}",
        "{% include 'edgekit.json' %}",
        "{{ messages.clear() }}",
        "{{ 'a' * 10000000000 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    ],
)
def test_the_sandbox_refuses(source):
    with pytest.raises(edgekit.InputError, match="chat template"):
        ChatTemplate(source, {}).render([{"role": "user", "content": "Hi"}])


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_text_reads_the_same_however_it_was_saved(text, encoding, line_end):
    assert decode_text(text.replace("\n", line_end).encode(encoding), "file") == text


def test_a_code_page_is_refused():
    with pytest.raises(edgekit.InputError, match="Save it as UTF-8"):
        decode_text("a\ncafé au lait".encode("cp1252"), "file")


@given(st.text('{}[]":,1a ') | st.just("[" * 100_000))
def test_json_is_an_object_or_refused(text):
    try:
        assert parse_json_object(text, "file") == dict(json.loads(text))
    except edgekit.InputError as error:
        assert str(error).startswith("file ")


def test_the_size_limit(tmp_path):
    (tmp_path / "big").write_bytes(b"a" * (2**20 + 1))
    with pytest.raises(edgekit.InputError, match="limit of 1 MiB"):
        read_text(tmp_path / "big", 2**20)
