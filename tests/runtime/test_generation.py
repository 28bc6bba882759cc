import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
import torch
import transformers

import edgekit
from tests.support import tiny
from tests.support.tools import assert_same_logits
from tests.support.work import counting_tokens, session_of

PROMPT = tiny.IDS[:20]
# A tiny random model repeats itself without this.
VARIED = {"repetition_penalty": 5.0, "ignore_eos": True}


@pytest.fixture
def model(float_bundle):
    return edgekit.load(float_bundle)


def test_repetition_penalty_matches_transformers(model, checkpoint):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(checkpoint).generate(
        torch.tensor([PROMPT]), max_new_tokens=30, repetition_penalty=5.0, eos_token_id=None
    )
    assert model.generate(PROMPT, max_tokens=30, **VARIED).token_ids == theirs[0, 20:].tolist()


def test_a_seed_repeats_and_another_differs(model):
    first, again, other = (
        model.generate(PROMPT, max_tokens=20, temperature=3, seed=seed) for seed in (1, 1, 2)
    )
    assert first == again != other


def test_streamed_pieces_join_to_the_reply(model):
    stream = model.stream("Hello", max_tokens=60, **VARIED)
    pieces = list(stream)
    reply = model.generate("Hello", max_tokens=60, **VARIED)
    assert len(pieces) > 10
    assert ("".join(pieces), stream.reply) == (reply.text, reply)
    decoded = tiny.tokenizer().decode(reply.token_ids, skip_special_tokens=True)
    assert reply.text == decoded.rstrip("\ufffd")


@pytest.mark.parametrize("position", [3, 7])
def test_either_stop_id_stops_and_stays_out(model, checkpoint, position, tmp_path):
    free = model.generate(PROMPT, max_tokens=12, **VARIED).token_ids
    unused = next(token for token in range(4, tiny.VOCAB) if token not in free)
    source = tiny.copy_of(checkpoint, tmp_path)
    stops = [free[position], unused][:: 1 if position == 3 else -1]
    tiny.edit_json(source / "generation_config.json", eos_token_id=stops)
    stopping = edgekit.load(edgekit.convert(source, output=tmp_path / "out", quant="f32"))
    reply = stopping.generate(PROMPT, max_tokens=12, repetition_penalty=5.0)
    assert (reply.token_ids, reply.finish_reason) == (free[:position], "stop")
    assert reply.text == model.generate(PROMPT, max_tokens=position, **VARIED).text
    assert stopping.generate(PROMPT, max_tokens=12, **VARIED).token_ids == free


def test_a_stop_string_ends_the_text(model):
    whole = model.generate(PROMPT, max_tokens=40, **VARIED).text
    stop = whole[15:21]
    reply = model.generate(PROMPT, max_tokens=40, stop=["never said", stop], **VARIED)
    assert (reply.text, reply.finish_reason) == (whole[: whole.index(stop)], "stop")


def test_the_edge_of_the_context(float_bundle):
    model = edgekit.load(float_bundle, context=16)
    first = model.generate(tiny.IDS[:15], ignore_eos=True)
    assert (len(first.token_ids), first.finish_reason) == (1, "length")
    for length in (16, 17):
        with pytest.raises(
            edgekit.ContextOverflowError, match=f"{length} tokens.* of 16"
        ) as caught:
            model.stream(tiny.IDS[:length])
        assert (caught.value.tokens, caught.value.context) == (length, 16)
    assert model.logits(tiny.IDS[:16]).shape == (16, tiny.VOCAB)
    assert model.generate(tiny.IDS[:15], ignore_eos=True) == first


def test_load_can_raise_the_context_up_to_the_models(checkpoint, tmp_path):
    made = edgekit.convert(checkpoint, output=tmp_path / "out", quant="f32", context=32)
    assert edgekit.load(made).context_length == 32
    assert_same_logits(edgekit.load(made, context=100).logits(tiny.IDS), tiny.logits(checkpoint))
    with pytest.raises(edgekit.InputError, match="256 tokens, not 257"):
        edgekit.load(made, context=257)


def test_a_shared_prefix_is_computed_once(model, float_bundle):
    counted = edgekit.load(float_bundle)
    with counting_tokens(counted) as computed:
        for prompt in (tiny.IDS[:50], tiny.IDS[:40] + tiny.IDS[:5], tiny.IDS[:30], tiny.IDS[1:9]):
            model.reset()
            assert counted.generate(prompt, max_tokens=3, **VARIED) == model.generate(
                prompt, max_tokens=3, **VARIED
            )
        counted.reset()
        counted.generate(tiny.IDS[1:9], max_tokens=1)
    assert computed == [(50 + 2) + (5 + 2) + (1 + 2) + (8 + 2) + 8]


def test_cancelling(model):
    expected = model.generate(PROMPT, max_tokens=30, **VARIED)
    cancel = Event()
    stream = model.stream(PROMPT, max_tokens=30, cancel=cancel, **VARIED)
    next(stream)
    cancel.set()
    list(stream)
    assert stream.reply.finish_reason == "cancelled"
    assert 0 < len(stream.reply.token_ids) < 30

    closed = model.stream(PROMPT, **VARIED)
    next(closed)
    closed.close()
    assert list(closed) == []
    assert model.generate(PROMPT, max_tokens=30, **VARIED) == expected


def test_interleaved_streams_and_threads_stay_right(model):
    prompts = [tiny.IDS[start : start + 10] for start in range(4)]

    def text(prompt):
        return model.generate(prompt, max_tokens=20, **VARIED).text

    expected = list(map(text, prompts))
    paused = model.stream(prompts[0], max_tokens=20, **VARIED)
    start = next(paused)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text, prompts)) == expected
    assert start + "".join(paused) == expected[0]


def test_two_long_prompts_that_interleave_both_end(model):
    """Each takes several chunks, and pauses between them."""
    requests = [{"prompt": prompt, "max_tokens": 4} for prompt in (tiny.IDS, tiny.IDS[::-1])]
    session = session_of(model)
    expected = [session.run("tokens", request)["token_ids"] for request in requests]
    session.reset()
    jobs = [session.start("tokens", request) for request in requests]
    for job in jobs * 20:
        job._advance()
    assert [json.loads(job.result)["token_ids"] for job in jobs] == expected


def test_raw_text_gets_bos_and_no_template(model):
    reply = model.generate("Once upon", raw=True, max_tokens=1)
    assert reply.prompt_token_ids == tiny.tokenizer().encode("Once upon")
    assert model.generate(np.array(PROMPT), max_tokens=1).prompt_token_ids == PROMPT


def test_a_model_without_a_template_continues_text(checkpoint, tmp_path):
    source = tiny.copy_of(checkpoint, tmp_path)
    (source / "chat_template.jinja").unlink()
    model = edgekit.load(edgekit.convert(source, output=tmp_path / "out"))
    with pytest.warns(UserWarning, match="no chat template"):
        assert model.generate("Once", max_tokens=2) == model.generate(
            "Once", max_tokens=2, raw=True
        )
    with pytest.raises(edgekit.InputError, match="no chat template"):
        model.generate([{"role": "user", "content": "Hi"}])


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "empty"),
        ([tiny.VOCAB], {}, "outside the vocabulary"),
        ([-1], {}, "outside the vocabulary"),
        ([1.5], {}, "token ids"),
        (b"bytes", {}, "token ids"),
        ("\udcff", {}, "not valid Unicode"),
        ([{"role": "User", "content": "Hi"}], {}, "role 'User'"),
        ([{"role": "user", "content": [{"type": "image"}]}], {}, "no pictures, and message 1"),
        ("Hi", {"temperature": -1}, "temperature"),
        ("Hi", {"temperature": float("nan")}, "temperature"),
        ("Hi", {"top_p": 0}, "top_p"),
        ("Hi", {"stop": ""}, "stop string"),
        ("Hi", {"max_new_tokens": 3}, "max_new_tokens: unknown key"),
    ],
)
def test_bad_requests(model, prompt, options, message):
    with pytest.raises(edgekit.InputError, match=message):
        model.generate(prompt, **options)
