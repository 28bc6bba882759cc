"""The runtime's pixels, against Pillow's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from tokenizers import Tokenizer as Trained
from tokenizers import models

import edgekit
from edgekit.binding import model as binding
from edgekit.binding.libraries.tokenizer import Tokenizer
from edgekit.binding.library import Picture
from edgekit.bundle.vision import Tiling
from tests.support.pictures import noise, normalized

RGB, RGBA, BGRA = range(3)
FILTERS = ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
_TEMPLATE = "{% for m in messages %}{% for p in m.content %}{{ p.text or '<image>' }}"


def tiling_of(side, **pixels):
    pixels = {"filter": "lanczos", "mean": [0.48, 0.46, 0.41], "std": [0.27, 0.26, 0.28]} | pixels
    tokens = {"image_token": "<image>", "boundary_token": "", "overview_token": ""}
    counts = {"tiles": 1, "max_tiles": 1, "tokens_per_tile": 1, "image_token_id": 1}
    return Tiling(tile_size=side, **pixels, **tokens, **counts)


def tile_of(picture, tiling):
    """Returns the encoder's input for an ``edgekit_picture`` as one tile."""
    words = Trained(models.WordLevel({"?": 0}, unk_token="?"))
    words.add_special_tokens(["<image>"])
    record = {"chat_template": _TEMPLATE + "{% endfor %}" * 2, "tiling": tiling.model_dump()}
    model = binding.Model.of_text(record, Tokenizer(words.to_str(), "words"))
    output = np.zeros(len(tiling.mean) * tiling.tile_size**2, np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binding, "picture_of", lambda _: picture)
        request = {"prompt": [{"role": "user", "content": "?"}]}
        model.run("prompt", request, pictures=[noise(1, 1, 3)], output=output)
    return output


def view_of(pixels, kind=RGB):
    height, width, _ = pixels.shape
    size_bytes = pixels.strides[0] * (height - 1) + pixels[0].nbytes
    return Picture(pixels.ctypes.data, size_bytes, width, height, pixels.strides[0], kind)


@settings(max_examples=150)
@given(st.integers(1, 150), st.integers(1, 150), st.integers(1, 30), st.sampled_from(FILTERS))
def test_a_tile_has_pillows_pixels(width, height, half_side, name):
    side, pixels = 2 * half_side, noise(height, width + 3, 3)[:, :width]
    ratio, kind = width / height, Image.Resampling[name.upper()]
    shorter = int(side / ratio if ratio >= 1 else side * ratio)
    size = side, max(shorter + shorter % 2, 1)
    image = Image.fromarray(pixels).resize(size if ratio >= 1 else size[::-1], kind)
    tiling = tiling_of(side, filter=name)
    truth = normalized(image.resize((side, side), kind), tiling)
    assert np.array_equal(tile_of(view_of(pixels), tiling), truth.ravel())


@pytest.mark.parametrize(
    "order", [{"channels": "bgr", "layout": "nhwc"}, {"channels": "grey", "mean": [0], "std": [2]}]
)
def test_channels_and_layout_are_the_manifests(order):
    pixels, tiling = noise(32, 32, 3), tiling_of(32, **order)
    truth = normalized(Image.fromarray(pixels), tiling)
    assert np.array_equal(tile_of(view_of(pixels), tiling), truth.ravel())


@pytest.mark.parametrize(("kind", "order"), [(RGBA, [0, 1, 2, 3]), (BGRA, [2, 1, 0, 3])])
def test_what_is_transparent_lies_on_white(kind, order):
    pixels, tiling = noise(256, 256, 4), tiling_of(256)
    pixels[..., 0], pixels[..., 3] = np.indices((256, 256))
    laid = Image.alpha_composite(Image.new("RGBA", (256, 256), "white"), Image.fromarray(pixels))
    given_pixels = np.ascontiguousarray(pixels[..., order])
    truth = normalized(laid.convert("RGB"), tiling)
    assert np.array_equal(tile_of(view_of(given_pixels, kind), tiling), truth.ravel())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"size_bytes": 59}, "needs 60 bytes, and its buffer has 59"),
        ({"stride": 14}, "stride is 14 bytes, and each of its rows takes 15"),
        ({"stride": 2**32 - 1}, "needs 12,884,901,900 bytes"),
        ({"format": RGBA, "stride": 0}, "needs 80 bytes"),
        ({"format": 7}, "unknown format 7"),
        ({"height": 0}, "no pixels"),
        ({"pixels": None}, "no pixels"),
        ({"width": 65536, "height": 65536}, "over the limit"),
        ({"width": 2**31, "height": 1}, "over the limit"),
    ],
)
def test_a_picture_is_checked_before_it_is_read(changes, message):
    picture = view_of(pixels := noise(4, 5, 3))
    for field, value in changes.items():
        setattr(picture, field, value)
    with pytest.raises(edgekit.InputError, match=message):
        tile_of(picture, tiling_of(len(pixels)))
