import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

import edgekit
from edgekit.binding.program import Program
from edgekit.bundle.folder import open_bundle
from edgekit.errors import Cancelled
from edgekit.llm.loading import open_decoder
from tests.support import tiny
from tests.support.tools import assert_same_logits

IDS = np.array(tiny.IDS)


@pytest.fixture(scope="module")
def truth(checkpoint):
    return tiny.logits(checkpoint)


@pytest.fixture
def decoder(float_bundle):
    return open_decoder(open_bundle(float_bundle).decoder, context=len(IDS))


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 40), st.integers(0, 40)), max_size=5))
def test_any_steps_give_the_logits_of_one_pass(decoder, truth, steps):
    decoder.truncate(0)
    for back, count, rows in steps:
        decoder.truncate(max(decoder.length - back, 0))
        if not len(new := IDS[decoder.length :][:count]):
            continue
        rows = min(rows, len(new))
        logits = decoder.extend(new, logits=rows)
        np.testing.assert_allclose(logits, truth[decoder.length - rows : decoder.length], atol=1e-3)


def test_embeddings_stand_in_for_ids(float_bundle, checkpoint, truth):
    table = load_file(checkpoint / "model.safetensors")["model.embed_tokens.weight"]
    program = Program(float_bundle / "decoder.program", threads=1, capacity=len(IDS))
    logits = np.empty((16, tiny.VOCAB), np.float32)
    for start, inputs in ((0, IDS[:16]), (16, table[IDS[16:32]]), (32, IDS[32:48])):
        program.run(inputs, logits, 16, start)
    assert_same_logits(logits, truth[32:48])


class SetAtSecondLook:
    looks = 0

    def is_set(self):
        self.looks += 1
        return self.looks > 1


@pytest.mark.parametrize(
    ("inputs", "cancel", "error"),
    [
        (IDS[:40], SetAtSecondLook(), Cancelled),
        (np.append(IDS[:40], 10**6), None, edgekit.EdgekitError),
        (IDS, None, edgekit.ContextOverflowError),
    ],
)
def test_a_failure_leaves_the_cache_as_it_was(decoder, truth, inputs, cancel, error):
    decoder.extend(IDS[:10])
    with pytest.raises(error):
        decoder.extend(inputs, cancel=cancel)
    assert decoder.length == 10
    assert_same_logits(decoder.extend(IDS[10:20], logits=10), truth[10:20])
