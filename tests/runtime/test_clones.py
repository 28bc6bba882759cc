"""A clone is another conversation on the same weights."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

import edgekit
from tests.support import tiny
from tests.support.work import counting_tokens

PROMPT = tiny.IDS[:60]
SCORED = {"max_tokens": 12, "ignore_eos": True, "logprobs": 0}


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    source = tiny.save(tmp_path_factory.mktemp("lfm2"), "lfm2", tie_word_embeddings=False)
    return edgekit.convert(source, output=tmp_path_factory.mktemp("hybrid"), chunk=16).bundle


@pytest.mark.parametrize("kind", ["talker", "hybrid", "onnx_bundle"])
def test_a_clone_starts_with_the_prompt_and_goes_its_own_way(request, kind):
    folder = request.getfixturevalue(kind)
    model, fresh = edgekit.load(folder), edgekit.load(folder)
    for each in (model, fresh):
        each.logits(PROMPT)
    clone = model.clone()
    model.generate(tiny.IDS[::-1], max_tokens=3)
    with counting_tokens(clone) as computed:
        reply = clone.generate([*PROMPT, 7], **SCORED)
    assert reply == fresh.generate([*PROMPT, 7], **SCORED)
    assert (reply.cached_tokens, computed) == (60, [12])
    assert model.generate(tiny.IDS[::-1], max_tokens=1).cached_tokens > 90


@pytest.mark.parametrize("options", [{"prompt_lookup": True}, {"kv_budget": 32}], ids=str)
def test_clones_outlive_their_original_and_take_turns(talker, bundle, options):
    model = edgekit.load(talker, draft=bundle, **options)
    prompts = [[*PROMPT, token] for token in range(5, 9)]
    expected = [model.generate(prompt, **SCORED) for prompt in prompts]
    clones = [model.clone() for _ in prompts]
    del model
    gc.collect()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda c, p: c.generate(p, **SCORED), clones, prompts)) == expected


def test_a_clone_shares_with_no_more_callers_than_its_original(talker):
    model = edgekit.load(talker)
    model.generate(PROMPT, max_tokens=1, cache_salt="mine")
    clones = model.clone(), model.clone()
    replies = [
        c.generate(PROMPT, max_tokens=1, cache_salt=s)
        for c, s in zip(clones, ["mine", ""], strict=True)
    ]
    assert [reply.cached_tokens for reply in replies] == [59, 0]
