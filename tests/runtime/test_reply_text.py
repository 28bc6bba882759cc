"""A reply's text, stop strings and reasoning, however its tokens cut them."""

import json
from itertools import pairwise

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from benchmarks.outside.steering import SteeredSession, text_record
from edgekit.binding.libraries.tokenizer import Tokenizer
from tests.support import tiny

_TEMPLATE = "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"


def byte_fallback(*more):
    """SentencePiece's ways: a text loses its first space, and rare characters become bytes."""
    pieces = ["▁", "a", "b", "▁a", *(f"<0x{byte:02X}>" for byte in range(256)), *more]
    vocab = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    made = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [("▁", "a")], byte_fallback=True))
    made.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(split=False)
    steps = tokenizers.decoders
    made.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)]
    )
    made.add_special_tokens(["<|end|>", "<|nothing|>"])
    return made


TOKENIZERS = [tiny.tokenizer().backend_tokenizer, byte_fallback()]


def said(tokenizer, ids, prompt="b", template=_TEMPLATE, **options):
    """Returns the reply that has these tokens. Its chunks must add up to it."""
    record = text_record(template, tokenizer, ["<|end|>"])
    session = SteeredSession(record, Tokenizer(tokenizer.to_str(), "tokenizer.json"))
    request = {"prompt": prompt, **options}
    session.mean_tokens(ids, request)
    chunks = list(map(json.loads, job := session.start("generate", request)))
    reply = json.loads(job.result)
    for part in ("text", "reasoning"):
        assert "".join(chunk.get(part, "") for chunk in chunks) == reply[part]
    return reply


def said_in(pieces, **options):
    """Each piece of text is one token, and an empty one is a special token."""
    tokenizer = byte_fallback(*filter(None, pieces))
    tokenizer.decoder = tokenizers.decoders.ByteFallback()
    return said(tokenizer, [tokenizer.token_to_id(p or "<|nothing|>") for p in pieces], **options)


@given(st.sampled_from(TOKENIZERS), st.text("ab \n🙂語é\0"))
def test_split_characters_stream_whole(tokenizer, text):
    ids = tokenizer.encode(text).ids
    assert said(tokenizer, ids)["text"] == tokenizer.decode(ids)


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_a_character_cut_by_the_end_is_left_out(tokenizer):
    assert said(tokenizer, tokenizer.encode("a🙂🙂").ids[:-1])["text"] == "a🙂"


def test_a_continuation_keeps_its_first_space():
    tokenizer = TOKENIZERS[1]
    assert said(tokenizer, tokenizer.encode("b a").ids[-1:], "b", raw=True)["text"] == " a"


@given(st.lists(st.text("abc", max_size=3)), st.text("abc", min_size=1, max_size=4))
def test_a_stop_string_cuts_wherever_the_pieces_fall(pieces, stop):
    reply, whole = said_in([*pieces, "."], stop=stop), "".join(pieces) + "."
    assert reply["text"] == whole.partition(stop)[0]
    assert (len(reply["token_ids"]) <= len(pieces)) == (stop in whole)


@pytest.mark.parametrize(("count", "size"), [(1, 1024), (16384, 4)])
def test_stop_strings_have_limits(count, size):
    assert said_in(["a", "b"], stop=["b" * size] * count)["text"] == "ab"
    with pytest.raises(edgekit.InputError, match="stop string may have 1,024 bytes"):
        said_in(["a"], stop=["b" * (size + 1)] * count)


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "</th", "<", "\n", " ", "a"]), max_size=9),
    st.sets(st.integers(0, 60), max_size=9),
    st.sampled_from(["", "<think>\n"]),
)
def test_pieces_join_to_the_split_of_the_whole_text(words, cuts, prompt_end):
    text = "".join(words)
    pieces = [text[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    opening = "{# </think> #}{% if add_generation_prompt %}" + prompt_end + "{% endif %}"
    reply = said_in(pieces, template=_TEMPLATE + opening)
    expected = "", text
    if (whole := (prompt_end + text).lstrip()).startswith("<think>"):
        thought, _, answer = whole.removeprefix("<think>").partition("</think>")
        expected = thought.strip(), answer.lstrip("\n")
    assert (reply["reasoning"], reply["text"]) == expected
