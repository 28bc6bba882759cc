import json

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit.binding.chat import ChatTemplate
from edgekit.files.text import decode_text, parse_json_object, read_text
from edgekit.llm.text_stream import Detokenizer, StopStrings
from tests.support import tiny


def byte_fallback():
    """SentencePiece's ways: a text loses its first space, and rare characters become bytes."""
    pieces = ["▁", "a", "b", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocab = {piece: number for number, piece in enumerate(pieces)}
    made = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [("▁", "a")], byte_fallback=True))
    made.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(split=False)
    steps = tokenizers.decoders
    made.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)]
    )
    return made


TOKENIZERS = [tiny.tokenizer().backend_tokenizer, byte_fallback()]


def streamed(tokenizer, ids, context=()):
    detokenizer = Detokenizer(tokenizer.decode, context)
    return [*map(detokenizer.push, ids), detokenizer.flush()]


@given(st.sampled_from(TOKENIZERS), st.text("ab \n🙂語é"))
def test_split_characters_stream_whole(tokenizer, text):
    ids = tokenizer.encode(text).ids
    assert "".join(streamed(tokenizer, ids)) == tokenizer.decode(ids)


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_a_character_cut_by_the_end_is_left_out(tokenizer):
    assert "".join(streamed(tokenizer, tokenizer.encode("a🙂🙂").ids[:-1])) == "a🙂"


def test_a_continuation_keeps_its_first_space():
    tokenizer = TOKENIZERS[1]
    *prompt, last = tokenizer.encode("b a").ids
    assert streamed(tokenizer, [last], prompt) == [" a", ""]


@given(st.lists(st.text("abc", max_size=3)), st.text("abc", min_size=1, max_size=4))
def test_a_stop_string_cuts_wherever_the_pieces_fall(pieces, stop):
    stops, whole = StopStrings([stop]), "".join(pieces)
    assert "".join(map(stops.push, pieces)) + stops.flush() == whole.partition(stop)[0]
    assert stops.stopped == (stop in whole)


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
