"""The int8 cache, eviction, and budgets of memory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit.binding.library import Role
from edgekit.bundle.folder import open_bundle
from edgekit.common.units import BYTES, JOULES, MILLISECONDS, parse_amount
from edgekit.llm.loading import open_decoder, session_on
from tests.support import tiny
from tests.support.runtimes import Hidden
from tests.support.tools import assert_same_logits, cli_json, kl, manifest

BUDGET, SINKS = 32, 4


@pytest.fixture(scope="module")
def int8_cache(checkpoint, tmp_path_factory):
    output = tmp_path_factory.mktemp("int8-cache")
    return edgekit.convert(checkpoint, output=output, quant="f32", kv_cache="INT8").bundle


def test_an_int8_cache_is_smaller_and_stays_near_float(int8_cache, float_bundle, checkpoint):
    assert 1e-7 < kl(tiny.logits(checkpoint), edgekit.load(int8_cache).logits(tiny.IDS)) < 0.003
    assert "engine-program-2" in manifest(int8_cache)["requires"]
    sizes = [
        cli_json("inspect", folder, "--context", 100)["predicted_memory"]["kv_cache_bytes"]
        for folder in (int8_cache, float_bundle)
    ]
    # A head's key and value are filled up to 32 channels, and have three floats of scales.
    assert sizes == [2 * 2 * 100 * each for each in (2 * 32 + 12, 2 * 16 * 4)]
    with pytest.raises(edgekit.InputError, match=r"no int8 KV cache\. These have: cpu, npu"):
        edgekit.convert(checkpoint, output=int8_cache.parent / "no", target="cuda", kv_cache="int8")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in ("llama", "phi3", "qwen3", "smollm3")),
        ("llama", {"kv_cache": "int8"}),
        ("phi3", {"target": "onnx"}),
        ("llama", {"target": "onnx", "kv_cache": "int8"}),
    ],
)
@pytest.mark.parametrize("hidden", [False, True], ids=["moved", "computed again"])
def test_what_stays_acts_as_if_nothing_had_been_between(family, options, hidden, tmp_path):
    """With one layer, an entry depends only on its token and its position."""
    no_rope = {"no_rope_layer_interval": 1} if family == "smollm3" else {}
    source = tiny.save(tmp_path / "source", family, num_hidden_layers=1, **no_rope)
    made = edgekit.convert(source, output=tmp_path / "out", quant="f32", chunk=8, **options)
    if hidden:
        decoder = session_on(Hidden(made.bundle), tiny.VOCAB, 256, kv_budget=BUDGET)
    else:
        decoder = open_decoder(open_bundle(made.bundle).decoder, kv_budget=BUDGET)
    decoder.extend(np.array(tiny.IDS[:90] + tiny.IDS[:2]), logits=0)
    decoder.truncate(90)
    ours = decoder.extend(np.array(tiny.IDS[90:91]))
    evicted = decoder.run("status", {})["evicted_tokens"]
    kept = tiny.IDS[:SINKS] + tiny.IDS[SINKS + evicted : 91]
    assert decoder.length == 91 and BUDGET // 2 < len(kept) <= BUDGET
    if "kv_cache" in options:
        assert kl(tiny.logits(source, kept)[-1:], ours) < 0.003
    else:
        assert_same_logits(ours, tiny.logits(source, kept)[-1:])


@pytest.fixture(scope="module")
def float_graph(checkpoint, tmp_path_factory):
    output = tmp_path_factory.mktemp("float-graph")
    return edgekit.convert(checkpoint, output=output, target="onnx", quant="f32").bundle


def test_only_the_scored_policy_keeps_what_stands_out(float_graph):
    def kept(policy):
        decoder = open_decoder(open_bundle(float_graph).decoder, kv_budget=64, kv_policy=policy)
        decoder.extend(np.where(np.arange(200) == 30, 9, 7))
        held = 200 - decoder.run("status", {})["evicted_tokens"]
        values = decoder.runtimes[Role.DECODER].caches[1][0, 0, :held]
        return int((np.abs(values - values[0]).max(axis=1) > 1e-3).sum())

    assert (kept("window"), kept("scored")) == (0, 1)


@pytest.mark.parametrize("budget", [32, 150])
def test_the_engine_keeps_the_entries_that_a_plain_cache_keeps(float_bundle, float_graph, budget):
    def logits(folder, policy, threads=1):
        options = {"kv_budget": budget, "kv_policy": policy, "threads": threads}
        return open_decoder(open_bundle(folder).decoder, **options).extend(ids, logits=20)

    ids = np.random.default_rng(0).permutation(300)
    scored = logits(float_bundle, "scored")
    assert_same_logits(scored, logits(float_graph, "scored"))
    assert np.array_equal(scored, logits(float_bundle, "scored", threads=3))
    assert not np.allclose(scored, logits(float_bundle, "window"), atol=1e-2)


def greedy_in_a_window(network, prompt, count):
    """The policy as the manual states it: a full cache keeps its sinks, and frees an eighth."""
    held, ids = [], list(prompt)
    for place in range(len(prompt) + count - 1):
        if len(held) == BUDGET:
            del held[SINKS : SINKS + BUDGET // 8]
        held.append(ids[place])
        if place == len(ids) - 1:
            ids.append(int(tiny.logits(network, held)[-1].argmax()))
    return ids[len(prompt) :]


@pytest.mark.parametrize("guessing", [False, True])
def test_an_evicting_reply_is_that_of_transformers_on_what_stays(guessing, bundle, tmp_path):
    network = tiny.model(num_hidden_layers=1, tie_word_embeddings=False)
    made = edgekit.convert(
        tiny.save(tmp_path / "a", network=network), output=tmp_path / "b", quant="f32"
    )
    guesses = {"draft": bundle, "prompt_lookup": True} if guessing else {}
    model = edgekit.load(made, kv_budget=BUDGET, **guesses)
    for prompt in (tiny.IDS * 3, tiny.IDS[:70], tiny.IDS[:70] + tiny.IDS[:5], tiny.IDS[:9]):
        reply = model.generate(prompt, max_tokens=60, ignore_eos=True)
        assert reply.token_ids == greedy_in_a_window(network, prompt, 60)


def test_the_scored_policy_forgets_earlier_prompts(float_bundle, bundle, checkpoint):
    def load(**more):
        return edgekit.load(float_bundle, kv_budget=BUDGET, kv_policy="scored", **more)

    options = {"max_tokens": 60, "ignore_eos": True, "repetition_penalty": 1.2}
    used = load(draft=bundle, prompt_lookup=True)
    for prompt in (tiny.IDS * 3, tiny.IDS[:70], tiny.IDS[:70] + tiny.IDS[:5]):
        assert used.generate(prompt, **options) == load().generate(prompt, **options)
    assert_same_logits(used.logits(tiny.IDS)[:BUDGET], tiny.logits(checkpoint)[:BUDGET])


def test_chat_goes_on_past_the_models_context(bundle):
    lines, flags = f"{tiny.TEXT[:150]!r}\n" * 6, ("--max-tokens", 20)
    replies = cli_json("chat", bundle, *flags, "--kv-budget", 64, input=lines)["replies"]
    assert len(replies) == 6
    assert len(replies[-1]["prompt_token_ids"]) > 2 * 256


def test_a_memory_budget_shrinks_the_cache_and_then_drops_the_draft(float_bundle, bundle):
    def budget(context):
        told = cli_json("inspect", float_bundle, "--context", context)["predicted_memory"]
        return round(told["peak_bytes"] / 0.95) + 10

    assert edgekit.load(float_bundle, memory_budget="1 GB", draft=bundle).context_length == 256
    with pytest.warns(UserWarning, match="holds 100 of 256"):
        assert edgekit.load(float_bundle, memory_budget=budget(100)).context_length == 100
    with pytest.warns(UserWarning, match="no room for the draft"):
        edgekit.load(float_bundle, memory_budget=budget(256), draft=bundle)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--memory-budget", "800"), "a unit"),
        (("--memory-budget", "20MB"), "needs a memory budget of"),
        (("--kv-budget", 3), "from 16 to"),
        (("--kv-budget", 257), "256 tokens"),
        (("--kv-policy", "scored"), "needs --kv-budget"),
        (("--kv-budget", 64, "--kv-policy", "lru"), "window or scored"),
    ],
)
def test_bad_budgets_are_refused(bundle, flags, message):
    assert message in cli_json("run", bundle, "Hello", *flags, exit_code=2)["error"]


@given(st.data(), st.sampled_from([BYTES, MILLISECONDS, JOULES]), st.integers(1, 10**6))
def test_amounts_in_any_case_and_spacing(data, units, hundredths):
    unit, gap = data.draw(st.sampled_from(list(units))), data.draw(st.sampled_from(["", " ", "  "]))
    spelled = data.draw(st.sampled_from([str.lower, str.upper, str]))(unit)
    found = parse_amount(f" {hundredths / 100:.2f}{gap}{spelled} ", units, "It")
    assert found == pytest.approx(hundredths / 100 * units[unit])


@given(st.text("0123456789.,-e MBkgi\u0663"))
def test_any_text_is_an_amount_or_refused(text):
    try:
        assert 0 < parse_amount(text, BYTES, "It") < float("inf")
        assert "b" in text.lower()
    except edgekit.InputError as error:
        assert "unit" in str(error)


def test_with_an_int8_cache_no_bit_depends_on_the_tokens_in_a_step(tmp_path):
    source = tiny.save(tmp_path / "wide", "llama", hidden_size=256, intermediate_size=512)
    options = {"kv_cache": "int8", "max_kl": 5, "min_agreement": 0}  # The model is random.
    made = edgekit.convert(source, output=tmp_path / "out", **options)
    decoder, ids = open_decoder(open_bundle(made.bundle).decoder), np.array(tiny.IDS[:7])
    together = decoder.extend(ids, logits=len(ids))
    decoder.truncate(0)
    assert np.array_equal(together, np.concatenate([decoder.extend(one) for one in ids[:, None]]))
