"""Guesses may save time, and must change nothing else."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from tests.support import tiny
from tests.support.runtimes import Hidden, Scripted, lent_session
from tests.support.tools import cli_json

MOST_GUESSES = 15
PROMPT = tiny.IDS[:20]
SAMPLINGS = [{}, {"repetition_penalty": 1.3}, {"temperature": 0.7, "top_k": 5, "seed": 3}]


def time_with_oracle(bundle, errs, cost, each=0.05):
    """Returns the time over that of plain decoding, and the tokens of each step after the prompt.

    The draft knows the reply, and is wrong at the places for which ``errs`` holds.
    """
    options = {"max_tokens": 230, "repetition_penalty": 1.3}
    plain = edgekit.load(bundle).generate(PROMPT, ignore_eos=True, **options).token_ids
    whole, decoder = PROMPT + plain, Hidden(bundle, chunk=32, each_s=each)

    def guess(ids):
        logits = np.zeros(tiny.VOCAB)
        logits[(whole[len(ids)] + errs(len(ids))) % tiny.VOCAB] = np.log(1.5 * tiny.VOCAB)
        return logits

    draft = Scripted(guess, chunk=256, step_s=cost)
    reply = lent_session(decoder, draft).run("tokens", {"prompt": PROMPT, **options})
    assert reply["token_ids"] == plain
    return (decoder.spent_s + draft.spent_s) / (230 + each * (len(PROMPT) - 1)), decoder.fed[1:]


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_draft_gives_the_models_own_reply_in_fewer_steps(float_bundle, bundle, sampling):
    """With one seed even a sample is the same, so its distribution is too."""
    options, decoder = {"max_tokens": 100, **sampling}, Hidden(float_bundle, each_s=0.05)
    session = lent_session(decoder, Hidden(bundle, step_s=0))
    plain = edgekit.load(float_bundle).generate(PROMPT, ignore_eos=True, **options)
    assert session.run("tokens", {"prompt": PROMPT, **options})["token_ids"] == plain.token_ids
    assert len(decoder.fed) < 90


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_both_drafters_with_stops_and_the_edge_of_the_context(float_bundle, bundle, sampling):
    plain = edgekit.load(float_bundle, context=70)
    fast = edgekit.load(float_bundle, context=70, draft=bundle, prompt_lookup=True)
    whole = plain.generate(PROMPT, ignore_eos=True, **sampling)
    for options in ({}, {"max_tokens": 9}, {"stop": whole.text[len(whole.text) // 2 :][:4]}):
        options |= {"ignore_eos": True, **sampling}
        assert fast.generate(PROMPT, **options) == plain.generate(PROMPT, **options)


@pytest.mark.filterwarnings("ignore:.*rounds differently")
def test_only_other_runtimes_record_that_near_ties_may_differ(bundle, onnx_bundle):
    ways = (bundle, True), (onnx_bundle, False), (onnx_bundle, True)
    models = (edgekit.load(folder, prompt_lookup=guesses) for folder, guesses in ways)
    replies = (model.generate(PROMPT, max_tokens=2) for model in models)
    assert [reply.near_ties_may_differ for reply in replies] == [False, False, True]


def test_the_draft_grows_while_it_is_right_and_shrinks_while_it_is_not(float_bundle):
    share, fed = time_with_oracle(float_bundle, lambda place: False, cost=0.05)
    assert share < 0.3
    assert max(fed) == MOST_GUESSES + 1
    share, fed = time_with_oracle(float_bundle, lambda place: place % 3 == 0, cost=0.05)
    assert share < 0.7
    assert max(fed[len(fed) // 2 :]) <= MOST_GUESSES // 2


@pytest.mark.parametrize(
    ("errs", "cost", "each"),
    [(True, 0.3, 0.05), (False, 1.5, 0.05), (False, 0.1, 1.2)],
    ids=["wrong guesses", "a slow draft", "slow checks"],
)
def test_it_backs_off_when_it_does_not_pay(float_bundle, errs, cost, each):
    assert time_with_oracle(float_bundle, lambda place: errs, cost, each)[0] < 1.08


@given(st.lists(st.integers(0, 3), min_size=2, max_size=12))
def test_prompt_lookup_goes_on_from_the_latest_of_the_longest_matches(ids):
    matches = [
        (length, end)
        for end in range(1, len(ids))
        for length in range(1, end + 1)
        if ids[end - length : end] == ids[-length:]
    ]
    decoder = Scripted(lambda seen: np.eye(tiny.VOCAB)[ids[-1]])
    session = lent_session(decoder, prompt_lookup=True)
    session.run("tokens", {"prompt": [9], "max_tokens": 1})  # This times a plain step.
    session.run("tokens", {"prompt": ids[:-1], "max_tokens": 1})
    steps = len(decoder.calls)
    session.run("tokens", {"prompt": ids, "max_tokens": 16})
    guessed = decoder.calls[steps][1:]
    assert bool(guessed) == (max(matches, default=(0,))[0] > 1)  # One token promises too little.
    assert not matches or guessed == (ids[max(matches)[1] :] * 16)[: len(guessed)]


def test_a_draft_with_another_vocabulary_is_refused(bundle, classifier, checkpoint, tmp_path):
    source = tiny.copy_of(checkpoint, tmp_path)
    tokenizer = tiny.tokenizer()
    first, second = tokenizer.convert_ids_to_tokens([10, 11])

    def swap(definition):
        definition["model"]["vocab"] |= {first: 11, second: 10}

    tiny.edit_json(source / "tokenizer.json", swap)
    other = edgekit.convert(source, output=tmp_path / "other").bundle
    assert (
        "another vocabulary" in cli_json("run", bundle, "a", "--draft", other, exit_code=2)["error"]
    )
    with pytest.raises(edgekit.InputError, match="is not a language model"):
        edgekit.load(bundle, draft=classifier)
    with pytest.raises(edgekit.InputError, match="`draft=` is for language models"):
        edgekit.load(classifier, draft=bundle)
