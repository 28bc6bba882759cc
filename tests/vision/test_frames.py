"""Pictures and camera frames on their way into a model, against Pillow and NumPy."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import edgekit
from edgekit import Frame
from edgekit.binding.vision import GraphModel
from edgekit.bundle.vision import Filter, Fit, Preprocess
from edgekit.vision.pictures import open_picture
from tests.support import pictures, shapes
from tests.support.pictures import noise

SIZES = st.tuples(st.integers(1, 140), st.integers(1, 140))
ROTATIONS = st.sampled_from([0, 90, 180, 270])
YUV = ["nv21", "nv12", "i420"]


@st.composite
def recipes(draw):
    fit, size = draw(st.sampled_from(get_args(Fit))), draw(st.tuples(*[st.integers(4, 70)] * 2))
    size = size[:1] * 2 if fit == "proportional" or draw(st.booleans()) else size
    channels, spare = draw(st.sampled_from(["rgb", "bgr", "grey"])), draw(st.integers(0, 9))
    count = 1 if channels == "grey" else 3
    return Preprocess(
        filter=draw(st.sampled_from(get_args(Filter))),
        mean=[0.48, 0.46, 0.41][:count],
        std=[0.27, 0.26, 0.28][:count],
        channels=channels,
        layout=draw(st.sampled_from(["nchw", "nhwc"])),
        size=size,
        resize=(size[0] + spare, size[1] + spare),
        fit=fit,
        crop_rounding=draw(st.sampled_from(["even", "down"])),
        longest=100,
        multiple=draw(st.sampled_from([1, 4])),
    )


def input_for(frame, recipe, dtype="float32"):
    return GraphModel.without_graph("tensors", dtype, preprocess=recipe).input_for(frame, dtype)


def upright(image, rotation):
    return image.rotate(-rotation, expand=True)


@settings(max_examples=300)
@given(recipes(), SIZES, ROTATIONS, st.sampled_from(["rgb", "rgba", "bgra"]))
def test_rgb_gives_exactly_pillows_pixels(recipe, size, rotation, form):
    rows = noise(size[1], size[0] + 3, len(form))
    pixels = rows[:, : size[0]]
    image = Image.fromarray(pixels[..., [2, 1, 0, 3]] if form == "bgra" else pixels)
    laid = Image.alpha_composite(Image.new("RGBA", size, "white"), image.convert("RGBA"))
    truth = pictures.fitted(upright(laid.convert("RGB"), rotation), recipe)
    ours = input_for(Frame(rows, *size, form, rotation, stride=rows.strides[0]), recipe)
    assert np.array_equal(ours, pictures.normalized(truth, recipe))


@settings(max_examples=300)
@given(recipes(), SIZES, ROTATIONS, st.sampled_from(YUV), st.sampled_from(["full", "limited"]))
def test_yuv_is_within_two_levels_of_pillow(recipe, size, rotation, form, colour_range):
    """Noise is the hardest case, as most of its colours are clipped."""
    (width, height), half = size, [(side + 1) // 2 for side in size[::-1]]
    planes = noise(height, width), *noise(2, *half)
    data, options = pictures.packed(planes, form, 5), {"colour_range": colour_range}
    frame = Frame(data, *size, form, rotation, stride=width + 5, **options)
    recipe = recipe.model_copy(update={"channels": "rgb", "layout": "nhwc"})
    recipe = recipe.model_copy(update={"mean": [0] * 3, "std": [1] * 3})
    picture, defined = open_picture(frame), pictures.picture_of(planes, colour_range)
    assert np.abs(np.asarray(picture, int) - upright(defined, rotation)).max() <= 1
    truth = pictures.fitted(picture, recipe)
    assert np.abs(input_for(frame, recipe, "uint8")[0] - np.asarray(truth, int)).max() <= 2


@pytest.mark.parametrize("size", [(64, 32), (37, 21)])
def test_planes_give_what_one_buffer_gives(size):
    planes = y, u, v = pictures.planes_of(Image.fromarray(noise(*size[::-1], 3)))
    both = np.pad(np.dstack([v, u]).reshape(len(u), -1), ((0, 0), (0, 6)))
    as_android = {"chroma_stride": both.shape[1], "chroma_pixel_stride": 2}
    frames = [
        Frame(planes, *size, "i420"),
        Frame((y, np.dstack([u, v])), *size, "NV12"),
        Frame((y, both), *size, "nv21", chroma_stride=both.shape[1]),
        Frame((y, both.ravel()[1:-6], both.ravel()[:-7]), *size, "i420", **as_android),
    ]
    whole = open_picture(Frame(pictures.packed(planes, "i420"), *size, "i420"))
    assert np.abs(np.asarray(whole, int) - pictures.picture_of(planes)).max() <= 1
    assert all(open_picture(frame) == whole for frame in frames)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((bytes(35), 6, 4, "nv21"), {}, "needs 36 bytes, and its buffer has 35"),
        ((bytes(36), 6, 4, "i420"), {"stride": 8}, "needs 47 bytes"),
        ((bytes(95), 6, 4, "bgra"), {}, "needs 96 bytes"),
        ((bytes(99), 6, 4, "nv12"), {"stride": 5}, "stride is 5 bytes"),
        (((bytes(24), bytes(11)), 6, 4, "nv12"), {}, "each of U and V has 10"),
        (((bytes(24), bytes(12)), 6, 4, "nv12"), {"chroma_stride": 4}, "stride of U and V is 4"),
        (((bytes(24),) * 3, 6, 4, "i420"), {"chroma_pixel_stride": 3}, "must be 1 or 2"),
        (((bytes(96),) * 3, 6, 4, "rgba"), {}, "needs a format of YUV"),
        (((bytes(24),) * 2, 6, 4, "i420"), {}, "cannot have 2 planes"),
        ((bytes(36), 6, 4, "nv21"), {"chroma_stride": 8}, "give a tuple of planes"),
        ((bytes(48), 6, 4, "yuy2"), {}, "format is one of .*nv21.*, not 'yuy2'"),
        ((bytes(36), 6, 4, "nv21", 45), {}, "must be 0, 90, 180 or 270"),
        ((bytes(36), 6, 4, "nv21"), {"colour_range": "tv"}, "one of full, limited"),
        ((bytes(36), 6, 0, "nv21"), {}, "no pixels"),
        ((bytes(36), -6, 4, "nv21"), {}, "width must be a whole number"),
        ((bytes(36), 10**5, 10**5, "nv21"), {}, "over the limit"),
        ((np.zeros(36), 6, 4, "nv21"), {}, "must be uint8"),
        (("frame.yuv", 6, 4, "nv21"), {}, "must be bytes"),
    ],
)
def test_a_bad_frame_is_refused(float_classifier, arguments, options, message):
    with pytest.raises(edgekit.InputError, match=message):
        edgekit.load(float_classifier).predict(Frame(*arguments, **options))


def test_a_frame_gets_the_answer_of_its_picture(float_classifier):
    model = edgekit.load(float_classifier)
    for number in range(5):  # Each size needs other taps than the one before.
        frame, picture = pictures.sideways_frame(shapes.picture(number).resize((90 + number, 70)))
        ours, truth = model.predict(frame), model.predict(picture)
        assert ours[0].label == truth[0].label
        assert ours[0].score == pytest.approx(truth[0].score, abs=0.02)


def test_every_cpu_and_number_of_threads_gives_the_same_input(float_classifier, monkeypatch):
    frames = [Frame(noise(301 * 200 * 4), 301, 200, form, 270) for form in ("i420", "rgb", "bgra")]
    tuned = edgekit.load(float_classifier, threads=3)
    monkeypatch.setenv("EDGEKIT_KERNELS", "plain")
    plain = edgekit.load(float_classifier, threads=1)
    assert all(np.array_equal(tuned.preprocess(f), plain.preprocess(f)) for f in frames)


def test_an_array_of_two_axes_is_grey(float_classifier):
    model, grey = edgekit.load(float_classifier), noise(96, 64)
    assert np.array_equal(model.preprocess(grey), model.preprocess(np.dstack([grey] * 3)))
