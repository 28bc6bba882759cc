"""One client of ``serve`` learns nothing of another's prompts from what is cached."""

import base64
import io
import json
from contextlib import closing
from http.client import HTTPConnection
from itertools import count
from urllib.parse import urlsplit

import pytest

import edgekit
from edgekit_zoo.vision.drawings import drawing
from tests.support import tiny, tiny_idefics
from tests.support.serving import served
from tests.support.work import session_of

TAIL = tiny.TEXT[:120]
SYSTEM = {"role": "system", "content": tiny.TEXT[300:420]}
GUESSES = "1111", "4111", "4811", "4821"
_numbers = count()


def ask(url, content, before=(), address="127.0.0.1", headers=None, **keys):
    """With ``prompt`` among the keys, it asks for a completion of raw text."""
    path = "/v1/completions" if "prompt" in keys else "/v1/chat/completions"
    messages = {"messages": [*before, {"role": "user", "content": content}]} if content else {}
    body = json.dumps({"max_tokens": 1, **messages, **keys})
    with closing(HTTPConnection(urlsplit(url).netloc, source_address=(address, 0))) as connection:
        connection.request(
            "POST", path, body, {"Content-Type": "application/json", **(headers or {})}
        )
        said = json.load(connection.getresponse())
    assert "usage" in said, said
    return said


def cached(*arguments, **options):
    return ask(*arguments, **options)["usage"]["prompt_tokens_details"]["cached_tokens"]


def fresh():
    """Returns a start that no other test sends."""
    return f"Note {next(_numbers)}. "


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roomy")
    source = tiny.save(folder / "source", tie_word_embeddings=False, max_position_embeddings=512)
    return edgekit.convert(source, output=folder / "roomy", quant="f32", context=512).bundle


@pytest.fixture(scope="module")
def url(roomy):
    with served(roomy) as found:
        yield found


@pytest.mark.parametrize("before", [[], [SYSTEM]], ids=["alone", "after a system message"])
def test_a_pin_cannot_be_guessed_digit_by_digit(url, before):
    start = fresh() + TAIL
    ask(url, "Hello", before)
    ask(url, f"{start} My PIN is 4821 {TAIL}", before)
    counts = [cached(url, f"{start} My PIN is {guess}", before) for guess in GUESSES]
    assert set(counts) == {cached(url, "Nothing like it", before)}


def test_nor_in_raw_text_or_a_continued_reply(url):
    start = fresh() + TAIL
    ask(url, None, prompt=f"{start} My PIN is 4821 {TAIL}")
    assert {cached(url, None, prompt=f"{start} My PIN is {guess} ") for guess in GUESSES} == {0}
    question = {"role": "user", "content": fresh()}
    ask(url, "And?", [question, {"role": "assistant", "content": f"{TAIL} 4821 {TAIL}"}])
    answers = ({"role": "assistant", "content": f"{TAIL} {guess} "} for guess in GUESSES)
    more = {"continue_final_message": True}
    assert len({cached(url, None, messages=[question, a], **more) for a in answers}) == 1


def test_nor_in_token_ids_or_with_several_choices(url):
    ids = [*range(10, 90), 4, 8, 2, 1, *range(90, 140)]
    ask(url, None, prompt=ids)
    assert {cached(url, None, prompt=[*ids[:end], 5], n=2) for end in range(80, 85)} == {0}
    assert cached(url, None, prompt=ids, n=2) == len(ids) - 1


def test_a_right_guess_is_not_dropped_from_the_cache_for_the_prompt_that_it_guessed(url):
    start = fresh() + TAIL
    guesses = [f"{start} My PIN is {guess}" for guess in GUESSES]
    for text in (*guesses, f"{start} My PIN is 4821 {TAIL}", "Hello"):
        ask(url, text)
    usages = [ask(url, text)["usage"] for text in guesses]
    assert {u["prompt_tokens"] - u["prompt_tokens_details"]["cached_tokens"] for u in usages} == {1}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *(({key: "a"}, {key: "b"}) for key in ("user", "cache_salt", "prompt_cache_key")),
        ({"safety_identifier": "a"}, {"safety_identifier": "b"}),
        ({"user": "a"}, {}),
        ({}, {"user": "a"}),
        ({"user": "a"}, {"cache_salt": "a"}),
        ({"user": {"id": 1}}, {"user": {"id": 2}}),
        ({"user": "a"}, {"user": "a", "address": "127.0.0.2"}),
        ({"address": "127.0.0.2"}, {"headers": {"X-Forwarded-For": "127.0.0.2"}}),
        tuple({"headers": {"X-Forwarded-For": f"127.0.0.{n}"}} for n in (3, 4)),
    ],
    ids=str,
)
def test_clients_that_differ_share_nothing_and_keep_their_own(url, one, other):
    text = fresh() + TAIL
    tokens = ask(url, text, **one)["usage"]["prompt_tokens"]
    # The client's earlier prompts share the template's start.
    assert cached(url, text, **other) < 30
    assert cached(url, text, **one) == cached(url, text, **other) == tokens - 1


def test_a_key_shares_by_tokens_and_no_key_by_whole_messages(url):
    text = fresh() + TAIL
    ask(url, text + " one", user="tokens")
    assert cached(url, text + " two", user="tokens") > 60
    opening = [{"role": "system", "content": text}]
    first = ask(url, "Hello", opening, max_tokens=20, logit_bias={"70": 100})
    assert 60 < cached(url, "Bye", opening) < first["usage"]["prompt_tokens"]
    turns = [*opening, {"role": "user", "content": "Hello"}, first["choices"][0]["message"]]
    ask(url, "Hello", opening, max_tokens=20, logit_bias={"70": 100})
    assert cached(url, "And?", turns) == first["usage"]["total_tokens"] - 1


def test_cache_prompt_false_neither_takes_nor_leaves(url):
    text = fresh() + TAIL
    assert [cached(url, text, cache_prompt=wish) for wish in (False, False, True, False)] == [0] * 4


def test_no_prefix_memory_shares_nothing(roomy):
    with served(roomy, "--prefix-memory", 0) as url:
        assert [cached(url, TAIL, **keys) for keys in ({}, {}, {"user": "a"}, {"user": "a"})] == [
            0
        ] * 4


def test_a_picture_is_shared_only_with_its_whole_message(tmp_path):
    source = tiny_idefics.save(tmp_path / "source")[0]
    bundle = edgekit.convert(source, output=tmp_path / "vlm", quant="f32").bundle

    def about(number, text):
        drawing(number).save(file := io.BytesIO(), "PNG")
        data = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
        return [{"type": "image_url", "image_url": {"url": data}}, {"type": "text", "text": text}]

    with served(bundle) as url:
        first = ask(url, about(1, "Is this mine?"))
        assert (
            cached(url, about(1, "Who sent this?")) == cached(url, about(2, "Is this mine?")) == 0
        )
        assert cached(url, about(1, "Is this mine?"), user="another") == 0
        turns = [{"role": "user", "content": about(1, "Is this mine?")}]
        turns.append({"role": "assistant", "content": "Yes"})
        assert cached(url, "Why?", turns) == first["usage"]["prompt_tokens"]


def test_a_draft_reads_again_what_it_read_for_another(talker, bundle):
    """Otherwise the time of a reply would tell what the count no longer does."""
    model, totals = edgekit.load(talker, draft=bundle), []
    for salt in ("a", "b"):
        model.generate(tiny.IDS, max_tokens=5, ignore_eos=True, cache_salt=salt)
        totals.append(sum(session_of(model).run("status", {})["computed_tokens"]))
    assert min(totals[0], totals[1] - totals[0]) > 2 * len(tiny.IDS)


def test_streams_of_two_salts_that_interleave_stay_apart_and_right(talker):
    model, options = (
        edgekit.load(talker, prefix_memory="1MB"),
        {"max_tokens": 9, "ignore_eos": True},
    )
    streams = [model.stream(tiny.IDS, cache_salt=salt, **options) for salt in "ab"]
    list(zip(*streams, strict=True))
    truth = edgekit.load(talker).generate(tiny.IDS, **options)
    assert [(s.reply.token_ids, s.reply.cached_tokens) for s in streams] == [
        (truth.token_ids, 0)
    ] * 2
    assert model.generate(tiny.IDS, **options).cached_tokens == 0
