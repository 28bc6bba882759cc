"""What the native library makes of a graph's outputs, against Pillow, NumPy and PyTorch."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import edgekit
from edgekit.binding.vision import GraphModel
from edgekit.bundle.vision import Classes, Meaning, PictureOutput, Preprocess
from edgekit.tasks.segmentation import mask_of
from tests.support.pictures import noise

UNIT = {"filter": "bicubic", "mean": [0] * 3, "std": [1] * 3}
TILE = Preprocess(**UNIT, size=(16, 24), resize=(16, 24), fit="tile")
PIXEL = edgekit.Frame(bytes(3), 1, 1, "rgb")


def classified(logits, scores="softmax", **request):
    classes = Classes(count=1000, labels=None, scores=scores, axis=1)
    model = GraphModel.without_graph("classification", preprocess=TILE, classes=classes)
    return model.run("predict", request, frame=PIXEL, compute=lambda _: [logits])["predictions"]


@pytest.mark.parametrize("scores", ["softmax", "sigmoid"])
@pytest.mark.parametrize("top_k", [1, 7, None])
def test_scores_are_pytorchs_and_ties_go_to_the_first_class(scores, top_k):
    logits = torch.from_numpy(noise(1, 1000)) / 8 - 20
    truth = (logits.softmax(1) if scores == "softmax" else logits.sigmoid())[0]
    order = logits[0].argsort(descending=True, stable=True)[:top_k]
    found = classified(logits.numpy(), scores, top_k=top_k)
    assert [each["index"] for each in found] == order.tolist()
    np.testing.assert_allclose([each["score"] for each in found], truth[order], rtol=2e-6)


@pytest.mark.parametrize(
    ("logits", "asked", "cause"),
    [
        (np.full(1000, np.nan), {}, "not finite"),
        (np.zeros(999), {}, "has 999 values, and it has 1000 classes"),
        (np.zeros(1000), {"top_k": 0}, "top_k must be at least 1"),
        (np.zeros(1000), {"topk": 1}, "has the key topk, and this takes top_k"),
    ],
)
def test_a_bad_output_or_request_is_named(logits, asked, cause):
    with pytest.raises(edgekit.EdgekitError, match=cause):
        classified(logits, **asked)


@given(st.tuples(*[st.integers(1, 60)] * 2), st.sampled_from([1, 5, 300]), st.integers(1, 3))
def test_a_mask_is_the_best_class_as_pillow_stretches_it(size, count, axis):
    values = noise(1, 9, 13, count).astype(np.float32) - 128
    best = values[0].argmax(axis=2) if count > 1 else values[0, ..., 0] > 0
    truth = Image.fromarray(best.astype(np.int32)).resize(size, Image.Resampling.NEAREST)
    meaning = Meaning(TILE, Classes(count=count, labels=None, scores="sigmoid", axis=axis))
    assert np.array_equal(mask_of(np.moveaxis(values, 3, axis), meaning, size), truth)


def doubled(frame, form, blend=0):
    """Returns what a model makes that repeats each pixel, and takes only whole tiles."""
    output = PictureOutput(**UNIT, scale=2, margin=2, blend=blend)
    model = GraphModel.without_graph("image-to-image", preprocess=TILE, picture_output=output)
    made = np.zeros((2 * frame.size[1], 2 * frame.size[0], len(form)), np.uint8)

    def compute(tile):
        return [tile.repeat(2, 2).repeat(2, 3)] if tile.shape[2:] == TILE.size else None

    model.run("predict", {"format": form}, frame=frame, output=made, compute=compute)
    return made


@given(st.tuples(*[st.integers(4, 70)] * 2), st.integers(0, 3), st.integers(0, 6))
def test_tiles_cover_a_frame_of_any_size(size, turns, blend):
    pixels = noise(*size[::-1], 3)
    made = doubled(edgekit.Frame(pixels, *size, "rgb", 90 * turns), "bgra", blend)
    assert np.array_equal(made[..., 2::-1], np.rot90(pixels, -turns).repeat(2, 0).repeat(2, 1))
    assert (made[..., 3] == 255).all()


def spread(pixels):
    """Moves the visible colours of a whole picture 16 times in each direction."""
    is_known = pixels[..., 3] > 0
    colours = np.where(is_known[..., None], pixels[..., :3], np.uint8(255))
    for _ in range(16):
        for values, known in ((colours, is_known), (colours.swapaxes(0, 1), is_known.T)):
            for source, target in ((np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1])):
                reached = np.nonzero(known[source] & ~known[target])
                values[target][reached], known[target][reached] = values[source][reached], True
    return colours


@pytest.mark.parametrize("turns", range(4))
def test_colours_spread_across_tiles_and_alpha_is_pillows(turns):
    pixels = noise(300, 90, 4)
    pixels[noise(300, 90) > 0, 3] = 0
    upright = np.rot90(pixels, -turns)
    made = doubled(edgekit.Frame(pixels[..., [2, 1, 0, 3]], 90, 300, "bgra", 90 * turns), "rgba")
    assert np.array_equal(made[::2, ::2, :3], spread(upright))
    alpha = Image.fromarray(upright[..., 3]).resize(made.shape[1::-1], Image.Resampling.BICUBIC)
    assert np.array_equal(made[..., 3], alpha)


#: It prints the kilobytes by which a picture of 24 MB, and a result as large, raise the peak.
_MEASURING = """
import re, numpy as np
from edgekit.binding.frames import Frame
from edgekit.binding.vision import GraphModel
def peak(): return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
grey = {"filter": "bicubic", "mean": [0], "std": [1], "channels": "grey"}
tile = grey | {"size": [256, 256], "resize": [256, 256], "fit": "tile"}
output = grey | {"scale": 1, "margin": 4, "blend": 4}
model = GraphModel.without_graph("image-to-image", preprocess=tile, picture_output=output)
given, made = (np.full((2000, 3000, 4), level, np.uint8) for level in (9, 1))
before = peak()
model.run("predict", frame=Frame(given, 3000, 2000, "rgba"), output=made, compute=lambda x: [x])
print(peak() - before)
assert (made == 9).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Linux tells a process its peak.")
def test_memory_follows_the_tile_and_not_the_picture():
    assert int(subprocess.check_output([sys.executable, "-c", _MEASURING])) < 8000
