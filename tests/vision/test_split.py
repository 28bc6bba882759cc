"""Splitting a model between a device and a server."""

import json
import socket
import zlib
from contextlib import suppress

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit.bundle.manifest import Depth
from edgekit.split import wire
from edgekit_converters.recipe import Recipe
from edgekit_converters.splitting.ranking import Network
from edgekit_converters.splitting.stages import SplitOptions, SplitStages, write_bundles
from tests.support import shapes
from tests.support.serving import served
from tests.support.tools import cli_json, manifest

PHOTO = shapes.picture(501)


@pytest.fixture(scope="module")
def made(shapes_onnx, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    flags = "--preprocess", shapes.PREPROCESS, "--labels", ",".join(shapes.CLASSES)
    flags += "--calibration", photos, "--cut", "blocks.2.0", "--bottleneck", "--channels", 12
    flags += "--steps", 40, "--plot", folder / "plot.png", "-o", folder / "out"
    return cli_json("split", shapes_onnx["source"], *flags) | {"plot": folder / "plot.png"}


@pytest.fixture(scope="module")
def url(made):
    with served(made["whole"], EDGEKIT_API_KEY="secret") as url:
        yield url


def test_the_ways_are_ranked_and_the_joined_model_passes_the_gate(made):
    ways, totals = made["ways"], [way["total_ms"] for way in made["ways"]]
    assert totals == sorted(totals) and {w["kind"] for w in ways} == {
        "local",
        "jpeg",
        "cut",
        "bottleneck",
    }
    by_key = {(way["kind"], way.get("bits")): way for way in ways}
    for kind in ("cut", "bottleneck"):
        sizes, errors = (
            [by_key[kind, n][k] for n in (8, 4, 2)] for k in ("sent_bytes", "relative_error")
        )
        assert sizes[0] > sizes[1] > sizes[2] and errors[0] < errors[1] < errors[2]
    assert by_key["bottleneck", 8]["sent_bytes"] < 0.7 * by_key["cut", 8]["sent_bytes"]
    assert by_key["bottleneck", 8]["top1_agreement"] > 0.9
    assert made["verification"]["status"] == "passed" and made["plot"].stat().st_size
    assert [part["name"] for part in manifest(made["device"])["parts"]] == ["device"]
    assert cli_json("bench", made["whole"], "--repeats", 1)["task"] == "classification"


@pytest.mark.parametrize(("bandwidth", "is_late"), [(0.01, True), (1e5, False)])
def test_a_slow_link_moves_the_cut_toward_the_end(
    shapes_onnx, photos, tmp_path, bandwidth, is_late
):
    def latency_ms(bundle, end):
        convolutions = manifest(bundle)["parts"][0]["ops"].get("Conv", 0)
        return convolutions * (10 if end == "device" else 0.1)

    recipe = Recipe(preprocess=shapes.PREPROCESS, calibration=photos, quant="f32")
    stages = SplitStages(
        shapes_onnx["source"], recipe, SplitOptions(Network(bandwidth, 1), latency_ms, bits=8)
    )
    write_bundles(stages, tmp_path)
    assert (stages.chosen.cut in ("conv_head", "classifier")) == is_late
    assert edgekit.load(tmp_path / "whole").predict(PHOTO)[0].index == 1


def test_the_server_gives_what_the_whole_bundle_does_at_each_depth(made, url, monkeypatch):
    monkeypatch.setenv("EDGEKIT_API_KEY", "secret")
    for bits in map(int, manifest(made["whole"])["split"]["depths"]):
        remote = edgekit.load(made["device"], server=url, bits=bits).predict(PHOTO)
        local = edgekit.load(made["whole"], bits=bits).predict(PHOTO)
        assert remote[0].label == "cross"
        assert [p.score for p in remote] == pytest.approx([p.score for p in local], abs=1e-5)
    with pytest.raises(edgekit.InputError, match="depths that passed"):
        edgekit.load(made["whole"], bits=3)


def test_a_failed_link_raises_or_runs_locally_and_a_wrong_key_always_raises(made, url):
    with pytest.raises(edgekit.InputError, match="401"):
        edgekit.load(made["whole"], server=url, api_key="wrong").predict(PHOTO)
    with pytest.raises(edgekit.InputError, match="needs `server=`"):
        edgekit.load(made["device"])
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(edgekit.LinkError, match="gave no answer"):
            edgekit.load(made["device"], server=nowhere).predict(PHOTO)
        with pytest.warns(UserWarning, match="runs here"):
            assert edgekit.load(made["whole"], server=nowhere).predict(PHOTO)[0].label == "cross"


def test_the_server_checks_each_tensor(made, url):
    whole = manifest(made["whole"])
    shape = whole["parts"][1]["inputs"][0]["shape"]
    good = {"edgekit-bundle": whole["split"]["identity"], "edgekit-shape": wire.spelled(shape)}
    good |= {
        "edgekit-bits": "8",
        "authorization": "Bearer secret",
        "content-type": wire.CONTENT_TYPE,
    }
    count = int(np.prod(shape))
    for change, values, status, cause in [
        ({}, count, 200, ""),
        ({"edgekit-bundle": "0" * 64}, count, 404, "other part"),
        ({"edgekit-shape": wire.spelled(shape[::-1])}, count, 400, "shape"),
        ({"edgekit-bits": "7"}, count, 400, "bits"),
        ({"content-type": "text/plain"}, count, 415, "Content-Type"),
        ({}, count - 1, 400, "values"),
        ({}, 1 << 26, 400, "values"),
    ]:
        answer = httpx.post(
            f"{url}/split", headers=good | change, content=zlib.compress(bytes(values))
        )
        assert answer.status_code == status
        assert status == 200 or cause in json.dumps(answer.json())


@given(
    st.lists(st.floats(-1, 2), min_size=1, max_size=50),
    st.sampled_from([2, 4, 8]),
    st.binary(max_size=9),
)
def test_a_tensor_arrives_within_half_a_step_or_is_refused(values, bits, noise):
    top, tensor = 2**bits - 1, np.array(values, "f4")
    body = wire.encode(tensor, bits, depth := Depth(scale=3 / top, zero=top // 3))
    assert (
        np.abs(wire.decode(body, tensor.shape, bits, depth) - tensor).max() <= 0.5001 * depth.scale
    )
    with suppress(edgekit.InputError):
        assert (
            wire.decode(body[:4] + noise + body[4:], tensor.shape, bits, depth).shape
            == tensor.shape
        )


def test_bad_choices_are_refused_by_name(shapes_onnx, photos, float_classifier, tmp_path):
    flags = shapes_onnx["source"], "--preprocess", shapes.PREPROCESS, "--calibration", photos
    for more, cause in [
        (("--cut", "nowhere"), "blocks.1.0.conv_pw"),
        (("--bits", 3), "8 or 6"),
        (("--steps", 3), "--bottleneck"),
    ]:
        assert cause in cli_json("split", *flags, *more, "-o", tmp_path / "o", exit_code=2)["error"]
    with pytest.raises(edgekit.InputError, match="`edgekit split` made"):
        edgekit.load(float_classifier, server="http://localhost:1")
