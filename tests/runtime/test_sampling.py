import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit.llm.sampling import Sampler, Sampling, distribution


@given(
    seed=st.integers(0, 1000),
    temperature=st.floats(0.1, 4),
    top_k=st.sampled_from([1, 5, 700, 5000]),
    top_p=st.sampled_from([0.1, 0.9, 0.99, 1.0]),
    min_p=st.sampled_from([0.0, 0.05, 0.5]),
    repetition_penalty=st.sampled_from([0.8, 1.0, 1.3]),
)
def test_the_distribution_matches_transformers(seed, **options):
    random = np.random.default_rng(seed)
    logits, seen = random.normal(0, 2, 2000), random.integers(0, 2000, 300).tolist()
    steps = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(options["repetition_penalty"]),
            transformers.TemperatureLogitsWarper(options["temperature"]),
            transformers.TopKLogitsWarper(options["top_k"]),
            transformers.TopPLogitsWarper(options["top_p"]),
            transformers.MinPLogitsWarper(options["min_p"]),
        ]
    )
    expected = steps(torch.tensor([seen]), torch.tensor(logits[None])).softmax(-1)[0]
    ids, probabilities = distribution(logits, seen, Sampling(**options))
    np.testing.assert_allclose(np.bincount(ids, probabilities, 2000), expected, atol=1e-6)


def test_picks_follow_the_distribution():
    sampler, wanted = Sampler(Sampling(temperature=1, seed=0)), np.array([0.6, 0.3, 0.1])
    picks = [sampler.pick(np.log(wanted), []) for _ in range(3000)]
    np.testing.assert_allclose(np.bincount(picks) / 3000, wanted, atol=0.03)


def test_a_tiny_temperature_is_greedy():
    assert Sampler(Sampling(temperature=1e-320)).pick(np.array([1.0, 3.0, 2.0]), []) == 1


def test_nan_is_an_error_and_not_a_token():
    with pytest.raises(edgekit.EdgekitError, match="not finite"):
        distribution(np.array([1.0, np.nan, 2.0]), [], Sampling())
