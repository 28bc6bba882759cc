"""Window layers on the CPU engine keep only the latest tokens, in a ring."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgekit
from edgekit.bundle.folder import open_bundle
from edgekit.llm.loading import open_decoder
from edgekit.llm.memory import predict_memory
from tests.support import tiny
from tests.support.tools import assert_same_logits, cli_json, manifest

CONTEXT = 2048
IDS = np.random.default_rng(1).integers(4, tiny.VOCAB, CONTEXT)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    sizes = {"max_position_embeddings": 65_536, "sliding_window": 70}
    return tiny.save(tmp_path_factory.mktemp("gemma4"), "gemma4_text", **sizes)


@pytest.fixture(scope="module")
def ringed(source, tmp_path_factory):
    return edgekit.convert(
        source, output=tmp_path_factory.mktemp("f32"), quant="f32", chunk=32
    ).bundle


def decoder_of(bundle, *, keeps_all=False):
    """A cache that may evict keeps all entries of its window layers."""
    size = {"kv_budget" if keeps_all else "context": CONTEXT}
    return open_decoder(open_bundle(bundle).decoder, **size)


def test_logits_match_transformers_after_the_ring_has_turned_twice(ringed, source):
    assert [cache["slots"] for cache in manifest(ringed)["text"]["kv_cache"]["by_layer"]] == [
        512,
        None,
        512,
    ]
    assert_same_logits(
        edgekit.load(ringed).logits(IDS[:1200]), tiny.logits(source, IDS[:1200].tolist())
    )


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 1, 200, 441, 442, 443, 444, 700]), st.integers(1, 700)),
        max_size=4,
    )
)
def test_going_back_any_distance_gives_the_bits_of_a_whole_cache(ringed, steps):
    ring, whole = decoder_of(ringed), decoder_of(ringed, keeps_all=True)
    for back, count in [(0, 900), *steps]:
        length = max(ring.length - back, 0)
        new = np.roll(IDS, back)[: min(count, CONTEXT - length)]
        if not len(new):
            continue
        logits = []
        for decoder in (ring, whole):
            decoder.truncate(length)
            logits.append(decoder.extend(new, logits=len(new)))
        assert np.array_equal(*logits)


def test_predicted_memory_stops_growing_in_window_layers(ringed):
    short, long = (predict_memory(open_bundle(ringed), n).kv_cache_bytes for n in (512, 4608))
    assert long - short == 4096 * 2 * 2 * 32 * 4  # Keys and values of the one layer that sees all.


@pytest.mark.parametrize("target", ["cpu", "onnx"])
def test_eviction_works_on_shared_and_unequal_caches(source, target, tmp_path):
    made = edgekit.convert(source, output=tmp_path / "out", target=target, kv_cache="int8")
    reply = edgekit.load(made, kv_budget=700).generate(IDS[:900], max_tokens=1, ignore_eos=True)
    truth = tiny.logits(source, IDS[:900].tolist())[-1]
    assert reply.evicted_tokens > 0 and reply.token_ids[0] in np.argsort(-truth)[:3]
    errors = cli_json("diff", made.bundle)["layers"]
    assert "layers.4.token_gate" in {layer["name"] for layer in errors}
