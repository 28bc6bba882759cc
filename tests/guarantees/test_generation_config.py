"""A bundle applies the settings of a ``generation_config.json``, or conversion refuses them."""

import json
import shutil

import pytest
import torch
import transformers
from starlette.testclient import TestClient

import edgekit
from edgekit.serve.app import application
from tests.support import tiny

PROMPT, TOKENS = tiny.IDS[:9], 16


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("plain") / "source", tie_word_embeddings=False)


def with_settings(plain, folder, **settings):
    source = tiny.copy_of(plain, folder)
    tiny.edit_json(source / "generation_config.json", **settings)
    return source


def converted(source):
    return edgekit.convert(source, output=source.with_name("bundle"), quant="f32").bundle


def their_reply(source):
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    ids = model.generate(torch.tensor([PROMPT]), max_new_tokens=TOKENS, tokenizer=tiny.tokenizer())
    return ids[0, len(PROMPT) :].tolist()


def served_reply(model, **keys):
    client = TestClient(application({"a": model}, None, 1), "http://localhost")
    asked = {"prompt": PROMPT, "max_tokens": TOKENS, **keys}
    return client.post("/v1/completions", json=asked).json()["choices"][0]


def test_bans_and_biases_give_the_reply_of_transformers(plain, tmp_path):
    usual = their_reply(plain)
    first, second, third = list(dict.fromkeys(usual))[:3]
    source = with_settings(
        plain,
        tmp_path,
        suppress_tokens=[first, 10**6],
        bad_words_ids=[[second]],
        sequence_bias=[[[third], -3.0], [[70], 4.0], [[first], 50.0]],
        repetition_penalty=1.5,
    )
    truth, model = their_reply(source), edgekit.load(bundle := converted(source))
    reply = model.generate(PROMPT, max_tokens=TOKENS)
    assert reply.token_ids == truth != usual and 70 in truth
    assert served_reply(model, logit_bias={"71": 0})["text"] == reply.text
    for options in ({"temperature": 0}, {"temperature": 1, "seed": 0, "top_k": 2}):
        assert not {first, second} & {*model.generate(PROMPT, max_tokens=99, **options).token_ids}
    lifted = dict.fromkeys((first, second, third, 70), 0)
    again = model.generate(PROMPT, max_tokens=TOKENS, temperature=0, logit_bias=lifted)
    assert again.token_ids == usual
    assert "sampling-rules" in json.loads((bundle / "edgekit.json").read_text())["requires"]


def test_a_stop_string_ends_the_reply_where_transformers_does(plain, tmp_path):
    letter = tiny.tokenizer().convert_tokens_to_ids("a")
    source = with_settings(plain, tmp_path, sequence_bias=[[[letter], 90.0]], stop_strings="aaa")
    model = edgekit.load(converted(source))
    for options in ({}, {"temperature": 0}, {"stop": "other"}):
        reply = model.generate(PROMPT, max_tokens=TOKENS, **options)
        assert (reply.token_ids, reply.finish_reason) == (their_reply(source), "stop")
    assert served_reply(model)["finish_reason"] == "stop"
    assert model.generate(PROMPT, max_tokens=5, ignore_eos=True).text == "aaaaa"
    assert model.generate("Hi", regex="a{5}").text == "aaaaa"


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 4},
        {"no_repeat_ngram_size": 3},
        {"min_new_tokens": 5},
        {"begin_suppress_tokens": [0]},
        {"forced_bos_token_id": 0},
        {"bad_words_ids": [[5], [6, 7]]},
        {"sequence_bias": [[[6, 7], 1.0]]},
        {"typical_p": 0.5, "do_sample": True},
        {"penalty_alpha": 0.6, "top_k": 4},
        {"suppress_tokens": "all"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_what_no_bundle_can_apply_is_refused_by_name(plain, settings, tmp_path):
    with pytest.raises(edgekit.InputError, match=next(iter(settings))):
        converted(with_settings(plain, tmp_path, **settings))
    assert not (tmp_path / "bundle").exists()


def test_the_advice_works_and_settings_that_change_nothing_are_taken(plain, tmp_path):
    idle = {"num_beams": 1, "min_length": 0, "typical_p": 0.5, "bad_words_ids": None}
    source = with_settings(plain, tmp_path, **idle, no_repeat_ngram_size=3, suppress_tokens=[])
    with pytest.raises(edgekit.InputError, match=r"sets no_repeat_ngram_size, which .* copy"):
        converted(source)
    copy = shutil.copytree(source, tmp_path / "second")
    tiny.edit_json(copy / "generation_config.json", lambda given: given.pop("no_repeat_ngram_size"))
    manifest = json.loads((converted(copy) / "edgekit.json").read_text())
    assert "sampling-rules" not in manifest["requires"]
