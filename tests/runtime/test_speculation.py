"""Guesses may save time, and must change nothing else."""

from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit.bundle.folder import open_bundle
from edgekit.llm.drafters import DraftModel, Guess, PromptLookup
from edgekit.llm.loading import open_decoder
from edgekit.llm.prompts.prompter import Prompter
from edgekit.llm.session import Session
from edgekit.llm.speculation import MOST_GUESSES, Speculator
from tests.support import tiny
from tests.support.tools import cli_json

PROMPT = tiny.IDS[:20]
SAMPLINGS = [{}, {"repetition_penalty": 1.3}, {"temperature": 0.7, "top_k": 5, "seed": 3}]


class Paced:
    """A real decoder on a made-up clock, where a step takes 1 and each further token ``each``."""

    def __init__(self, bundle, each=0.05):
        self.decoder, self.each = open_decoder(open_bundle(bundle).decoder), each
        self.now, self.fed = 0, []

    def __getattr__(self, name):
        return getattr(self.decoder, name)

    def extend(self, inputs, **options):
        self.fed.append(len(inputs))
        self.now += 1 + self.each * (len(inputs) - 1)
        return self.decoder.extend(inputs, **options)


class Oracle:
    """It knows the reply, and is wrong at the places for which ``errs`` holds."""

    is_costly = True

    def __init__(self, paced, whole, errs, cost):
        self.paced, self.whole, self.errs, self.cost = paced, whole, errs, cost

    def guesses(self, ids):
        for place in range(len(ids), len(self.whole)):
            self.paced.now += self.cost
            yield Guess((self.whole[place] + self.errs(place)) % tiny.VOCAB, 0.7)


def speculating(bundle, paced, drafter):
    session = Session(paced, Speculator([drafter], lambda: paced.now))
    session.kernels = paced.kernels
    return edgekit.TextModel(session, Prompter(open_bundle(bundle), paced.capacity, 1))


def time_with_oracle(bundle, errs, cost, each=0.05):
    """Over that of plain decoding."""
    options = {"max_tokens": 230, "ignore_eos": True, "repetition_penalty": 1.3}
    plain, paced = edgekit.load(bundle).generate(PROMPT, **options), Paced(bundle, each)
    oracle = Oracle(paced, PROMPT + plain.token_ids, errs, cost)
    assert speculating(bundle, paced, oracle).generate(PROMPT, **options) == plain
    return paced.now / (230 + each * (len(PROMPT) - 1)), paced.fed[1:]


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_draft_gives_the_models_own_reply_in_fewer_steps(float_bundle, bundle, sampling):
    """With one seed even a sample is the same, so its distribution is too."""
    options, paced = {"max_tokens": 100, "ignore_eos": True, **sampling}, Paced(float_bundle)
    drafter = DraftModel(open_decoder(open_bundle(bundle).decoder), tiny.VOCAB)
    reply = speculating(float_bundle, paced, drafter).generate(PROMPT, **options)
    assert reply == edgekit.load(float_bundle).generate(PROMPT, **options)
    assert len(paced.fed) < 90


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_both_drafters_with_stops_and_the_edge_of_the_context(float_bundle, bundle, sampling):
    plain = edgekit.load(float_bundle, context=70)
    fast = edgekit.load(float_bundle, context=70, draft=bundle, prompt_lookup=True)
    whole = plain.generate(PROMPT, ignore_eos=True, **sampling)
    for options in ({}, {"max_tokens": 9}, {"stop": whole.text[20:24]}):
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


@given(st.lists(st.integers(0, 3).map(lambda n: n * 50_000), min_size=1, max_size=12))
def test_prompt_lookup_goes_on_from_the_latest_of_the_longest_matches(ids):
    matches = [
        (length, end)
        for end in range(1, len(ids))
        for length in range(1, end + 1)
        if ids[end - length : end] == ids[-length:]
    ]
    guessed = [guess.token for guess in islice(PromptLookup().guesses(ids), 4)]
    assert guessed == (ids[max(matches)[1] :] * 4)[:4] if matches else not guessed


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
