"""A bundle's files may be links into the Hub's cache, and may change while it is loaded."""

import os
import shutil
import sys

import httpx
import numpy as np
import pytest

import edgekit
from tests.support import shapes, tiny
from tests.support.hub_cache import in_hub_cache
from tests.support.serving import served
from tests.support.tools import cli_json, run

CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3}


@pytest.fixture(scope="module")
def other(checkpoint, tmp_path_factory):
    """A bundle whose program has the size of ``bundle``'s, and other weights."""
    source = tiny.copy_of(checkpoint, tmp_path_factory.mktemp("other"))
    tiny.edit_json(source / "config.json", rms_norm_eps=0.1)
    weights = source / "model.safetensors"
    content = weights.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    weights.write_bytes(content[:start] + (-np.frombuffer(content[start:], "f4")).tobytes())
    return edgekit.convert(source, output=source.parent / "bundle", chunk=16).bundle


def largest(folder):
    return max(folder.iterdir(), key=lambda path: path.stat().st_size)


def answer(model):
    if isinstance(model, edgekit.TextModel):
        return model.logits(tiny.IDS)
    if isinstance(model, edgekit.Embedder):
        return model.embed("A short text.")
    return [found.score for found in model.predict(shapes.picture(501))]


@pytest.mark.parametrize("change", ["copied over", "cut short"])
def test_a_server_says_that_its_file_changed_and_lives(bundle, talker, other, tmp_path, change):
    live = tiny.copy_of(bundle, tmp_path)
    with served(live, talker) as url:

        def asked(model):
            return httpx.post(f"{url}/chat/completions", json=CHAT | {"model": model.name})

        assert asked(live).status_code == 200
        if change == "copied over":
            shutil.copytree(other, live, dirs_exist_ok=True)
        else:
            os.truncate(live / "decoder.program", 0)
        for refused in asked(live), asked(live):
            assert refused.status_code >= 500
            assert "decoder.program changed after" in refused.json()["error"]["message"]
        assert asked(talker).status_code == 200


@pytest.mark.parametrize("kind", ["bundle", "onnx_bundle", "embedder", "float_classifier"])
def test_only_a_write_into_a_file_stops_its_model(request, kind, tmp_path):
    original = request.getfixturevalue(kind)
    live = tiny.copy_of(original, tmp_path)
    model, weights = edgekit.load(live), largest(live)
    expected = answer(model)
    os.utime(weights)
    weights.chmod(0o600)
    shutil.copytree(original, live, dirs_exist_ok=True)
    np.testing.assert_array_equal(answer(model), expected)
    with weights.open("r+b") as file:
        file.seek(weights.stat().st_size // 2 + 9)
        file.write(b"edited")
    with pytest.raises(edgekit.BundleError, match=f"{weights.name} changed after"):
        answer(model)


def test_a_model_outlives_the_conversion_that_replaces_its_bundle(bundle, checkpoint, tmp_path):
    model = edgekit.load(live := tiny.copy_of(bundle, tmp_path))
    expected = answer(model)
    edgekit.convert(checkpoint, output=live, quant="f32")
    model.reset()
    np.testing.assert_array_equal(answer(model), expected)


#: The engine lets go of Python while it computes, so the timer fires in the middle of a run.
CUT_SHORT_IN_A_RUN = """
import os, shutil, sys, threading, edgekit
original, live = sys.argv[1:]
for attempt in range(20):
    shutil.copytree(original, live, dirs_exist_ok=True)
    model = edgekit.load(live, threads=1)
    threading.Timer(0.003, os.truncate, [f"{live}/decoder.program", 0]).start()
    try:
        while True:
            model.reset()
            model.logits([5] * 200)
    except edgekit.BundleError as error:
        print("changed after" in str(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has the guard.")
def test_a_file_that_is_cut_short_in_the_middle_of_a_run_kills_nothing(bundle, tmp_path):
    printed = run(sys.executable, "-c", CUT_SHORT_IN_A_RUN, bundle, tmp_path / "live")
    assert printed.split() == ["True"] * 20


@pytest.mark.parametrize("shares_blobs", [False, True])
@pytest.mark.parametrize("kind", ["bundle", "onnx_bundle", "embedder", "float_classifier"])
def test_a_bundle_in_the_hubs_cache_loads_if_its_hashes_match(
    request, kind, shares_blobs, tmp_path
):
    original = request.getfixturevalue(kind)
    snapshot = in_hub_cache(original, tmp_path, shares_blobs)
    np.testing.assert_array_equal(answer(edgekit.load(snapshot)), answer(edgekit.load(original)))
    assert cli_json("inspect", snapshot)["files"] == cli_json("inspect", original)["files"]
    blob = largest(snapshot).resolve()
    blob.write_bytes(blob.read_bytes()[::-1])
    with pytest.raises(edgekit.BundleError, match="SHA-256"):
        edgekit.load(snapshot)


def test_a_bundle_in_the_hubs_cache_is_verified_on_a_device(bundle, tmp_path):
    assert cli_json("verify", in_hub_cache(bundle, tmp_path, shares_blobs=True))["equal_bits"]
