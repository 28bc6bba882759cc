import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from tests.support.runtimes import Scripted, lent_session


def picker(logits, context=512):
    """Returns a function that samples a reply from a model whose logits are always these."""
    session = lent_session(Scripted(lambda ids: logits, chunk=512), None, len(logits), context)

    def picks(prompt, count=1, **options):
        request = {"prompt": prompt, "max_tokens": count, **options}
        return session.run("tokens", request)["token_ids"]

    return picks


def uniform_at(seed, place):
    """The number that belongs to a seed and a place: SplitMix64, from a mixed seed."""

    def mixed(bits):
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    return (mixed((mixed(seed) + (place + 1) * 0x9E3779B97F4A7C15) % 2**64) >> 11) / 2**53


@given(
    case=st.integers(0, 1000),
    temperature=st.floats(0.1, 4),
    top_k=st.sampled_from([1, 5, 700, 5000]),
    top_p=st.sampled_from([0.1, 0.9, 0.99, 1.0]),
    min_p=st.sampled_from([0.0, 0.05, 0.5]),
    repetition_penalty=st.sampled_from([0.8, 1.0, 1.3]),
)
def test_each_draw_falls_where_it_does_in_the_distribution_of_transformers(case, **options):
    random = np.random.default_rng(case)
    logits, seen = random.normal(0, 2, 2000).astype("f4"), random.integers(0, 2000, 300).tolist()
    steps = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(options["repetition_penalty"]),
            transformers.TemperatureLogitsWarper(options["temperature"]),
            transformers.TopKLogitsWarper(options["top_k"]),
            transformers.TopPLogitsWarper(options["top_p"]),
            transformers.MinPLogitsWarper(options["min_p"]),
        ]
    )
    scores = steps(torch.tensor([seen]), torch.tensor(logits[None], dtype=torch.float64))
    expected, picks = scores.softmax(-1)[0].numpy(), picker(logits)
    for seed in range(case, case + 10):
        [token] = picks(seen, seed=seed, **options)
        below = expected[:token].sum()
        assert expected[token] > 0
        assert below - 1e-6 <= uniform_at(seed, len(seen)) <= below + expected[token] + 1e-6


def test_without_top_k_the_nucleus_is_that_of_transformers():
    logits = np.random.default_rng(0).normal(0, 3, 5000).astype("f4")
    kept = transformers.TopPLogitsWarper(0.5)(None, torch.tensor(logits[None]))[0].isfinite()
    picks = picker(logits, 3001)([0], 3000, temperature=1, top_p=0.5, seed=0)
    assert set(picks) == set(np.flatnonzero(kept))


def test_picks_follow_the_distribution():
    wanted = np.array([0.6, 0.3, 0.1])
    picks = picker(np.log(wanted), 3001)([0], 3000, temperature=1, seed=0)
    np.testing.assert_allclose(np.bincount(picks) / 3000, wanted, atol=0.03)


def test_presence_and_frequency_count_only_the_reply():
    picks = picker(np.array([2.5, 1.2, 0.0]))
    assert picks([0, 0, 0], 5, presence_penalty=2) == [0, 1, 0, 0, 0]
    assert picks([0, 0, 0], 6, frequency_penalty=1) == [0, 0, 1, 0, 1, 2]


def test_a_tiny_temperature_is_greedy():
    assert picker(np.array([1.0, 3.0, 2.0]))([0], temperature=1e-320) == [1]


def test_nan_is_an_error_and_not_a_token():
    with pytest.raises(edgekit.EdgekitError, match="not finite"):
        picker(np.array([1.0, np.nan, 2.0]))([0])
