import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgekit
from edgekit.binding.library import Role
from edgekit.bundle.folder import open_bundle
from edgekit.errors import Cancelled
from edgekit.llm.decoders import split as split_decoder
from edgekit.llm.loading import open_decoder
from tests.support import tiny
from tests.support.tools import cli, cli_json, kl, manifest

IDS = np.array(tiny.tokenizer().encode(tiny.TEXT[:300])[:60])


@pytest.fixture(scope="module")
def decoder(npu_bundle):
    return open_decoder(open_bundle(npu_bundle).decoder)


def logits(decoder, ids=IDS):
    decoder.truncate(0)
    return decoder.extend(ids, logits=len(ids))


@pytest.fixture(scope="module")
def in_order(npu_bundle):
    plain = open_decoder(open_bundle(npu_bundle).decoder)
    plain.runtimes[Role.DECODER].in_order = True
    return logits(plain)


@pytest.mark.parametrize("family", tiny.TEMPLATES)
def test_the_split_graph_computes_what_the_whole_one_does(family, npu_options, tmp_path):
    source = tiny.save(tmp_path / "source", family)
    split, whole = (
        edgekit.load(edgekit.convert(source, output=tmp_path / t, target=t, **npu_options)).logits(
            IDS
        )
        for t in ("npu", "onnx")
    )
    from_float = kl(tiny.logits(source, IDS.tolist()), split)
    assert kl(whole, split) < 0.2 * from_float
    assert from_float < (0.05 if family == "qwen3_5_text" else 0.02)  # Any rounding harms it more.


def test_threads_give_the_in_order_result_bit_for_bit(decoder, in_order):
    for _ in range(5):
        np.testing.assert_array_equal(logits(decoder), in_order)


@settings(max_examples=25)
@given(st.randoms(use_true_random=True))
def test_any_legal_order_gives_the_same_logits(decoder, in_order, random):
    def shuffled(schedule, work, is_cancelled):
        while ready := sorted(set().union(*schedule.ready.values())):
            task = random.choice(ready)
            schedule.start(task)
            work(task)
            schedule.finish(task)
        return []

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(split_decoder, "run_lanes", shuffled)
        np.testing.assert_array_equal(logits(decoder), in_order)


@pytest.mark.parametrize("length", [2, 7, 8, 9, 25])
def test_padding_changes_nothing(decoder, length):
    clean = logits(decoder, IDS[:length])
    for arrays in decoder.runtimes[Role.DECODER]._activations._free.values():
        for array in arrays:
            array.fill(np.nan if array.dtype == np.float32 else 255)
    np.testing.assert_array_equal(logits(decoder, IDS[:length]), clean)


def test_decode_and_further_turns_use_the_same_cache(decoder, checkpoint):
    decoder.truncate(0)
    pieces = np.split(IDS, [1, 20, 21, 22, 41, 42])
    mixed = np.concatenate([decoder.extend(piece, logits=len(piece)) for piece in pieces])
    assert kl(tiny.logits(checkpoint, IDS.tolist()), mixed) < 0.01


@pytest.mark.parametrize("step", ["layers.1.qkv", "layers.1.attention"])
@pytest.mark.parametrize("cancelled", [False, True])
def test_an_error_or_a_cancel_in_one_lane_stops_both(
    decoder, in_order, step, cancelled, monkeypatch
):
    split = decoder.runtimes[Role.DECODER]
    cancel, ran, run_item = threading.Event(), [], split._run_item

    def faulty(chunks, task):
        ran.append(task)
        run_item(chunks, task)
        if split.plan.steps[task.step].name == step:
            if not cancelled:
                raise RuntimeError("lane down")
            cancel.set()

    threads = threading.active_count()
    decoder.truncate(0)
    with monkeypatch.context() as patch, pytest.raises(Cancelled if cancelled else RuntimeError):
        patch.setattr(split, "_run_item", faulty)
        decoder.extend(IDS, cancel=cancel)
    assert (decoder.length, threading.active_count()) == (0, threads)
    assert len(ran) < 0.8 * 8 * len(split.plan.steps)
    np.testing.assert_array_equal(logits(decoder), in_order)


def test_npu_parts_are_static_integer_and_beside_their_outliers(npu_bundle):
    content = manifest(npu_bundle)
    on_npu = [part for part in content["parts"] if part["processor"] == "npu"]
    assert len(on_npu) == 8
    for part in on_npu:
        ports = part["inputs"] + part["outputs"]
        assert [(p["dtype"], p["shape"][:2]) for p in ports] == [
            ("uint8", [1, 8]),
            ("int32", [1, 8]),
        ]
    steps = {step["name"]: step for step in content["plans"]["prefill"]}
    hot = [layer["name"] for layer in content["layers"] if layer["hot_channels"]]
    assert 0 < len(hot) < 8
    assert [name for name in steps if name.endswith("outliers")] == [f"{n}.outliers" for n in hot]
    assert all(steps[f"{name}.outliers"]["after"] == steps[name]["after"] for name in hot)


def test_weights_are_stored_once_whatever_the_context(
    checkpoint, npu_options, npu_bundle, tmp_path
):
    whole = edgekit.convert(
        checkpoint, output=tmp_path / "whole", target="onnx", **npu_options
    ).bundle
    sizes = [manifest(b)["files"]["decoder.weights"]["size_bytes"] for b in (npu_bundle, whole)]
    assert sizes[0] < 1.05 * sizes[1]
    short = edgekit.convert(
        checkpoint, output=tmp_path / "s", target="npu", context=64, **npu_options
    )
    assert short.size_bytes == pytest.approx(open_bundle(npu_bundle).size_bytes, rel=0.03)


@pytest.mark.parametrize("key", ["after", "after_previous_chunk"])
def test_a_plan_that_could_race_is_refused(npu_bundle, key, tmp_path):
    copy = tiny.copy_of(npu_bundle, tmp_path)
    tiny.edit_json(
        copy / "edgekit.json", lambda m: [s.update({key: []}) for s in m["plans"]["prefill"]]
    )
    with pytest.raises(edgekit.BundleError, match="does not wait"):
        edgekit.load(copy)


def test_inspect_shows_processors_and_outliers(npu_bundle):
    places = {p["part"]: p["processor"] for p in cli_json("inspect", npu_bundle)["placement"]}
    assert (places["layers.0.qkv"], places["layers.0.attention"]) == ("npu", "cpu")
    shown = cli("inspect", npu_bundle, "--layers", "--parts").stdout
    assert "Largest input / range" in shown
    assert "both lanes ran on the CPU" in shown
