"""From the files that people have to timm's tensor."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import timm.data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import edgekit
from edgekit.vision.pictures import open_picture
from edgekit.vision.preprocess import preprocess
from edgekit_zoo.vision.drawings import drawing
from edgekit_zoo.vision.preprocessing import from_timm
from tests.support import shapes
from tests.support.tools import cli_json

PHOTO = drawing(0, 120).crop((0, 0, 120, 80))


@given(
    photo=st.tuples(st.integers(8, 200), st.integers(8, 200)),
    size=st.tuples(st.integers(8, 64), st.integers(8, 64)),
    square=st.booleans(),
    crop_pct=st.sampled_from([0.875, 0.9, 0.95, 1.0]),
    crop_mode=st.sampled_from(["center", "squash"]),
    interpolation=st.sampled_from(["bilinear", "bicubic", "nearest", "lanczos"]),
)
def test_the_tensor_is_timms(photo, size, square, **config):
    size = size[:1] * 2 if square else size
    config |= {"input_size": (3, *size), "mean": (0.2, 0.5, 0.6), "std": (0.3, 0.2, 0.9)}
    image = PHOTO.resize(photo)
    ours = preprocess(image, from_timm(config, "config").settled())
    np.testing.assert_allclose(ours[0], timm.data.create_transform(**config)(image), atol=1e-6)


def saved(image, kind, **options):
    file = io.BytesIO()
    if kind == "HEIF":
        pillow_heif.from_pillow(image).save(file, quality=95)
    else:
        image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *(("RGB", kind) for kind in ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "BMP", "TIFF")),
        *[("CMYK", "JPEG"), ("RGBA", "PNG"), ("P", "GIF"), ("P", "PNG")],
    ],
)
def test_every_kind_of_file_gives_the_same_picture(mode, kind):
    opened = open_picture(saved(PHOTO.convert(mode), kind))
    assert opened.mode == "RGB"
    assert np.abs(np.asarray(opened, int) - np.asarray(PHOTO)).mean() < 16


def test_deep_grey_is_scaled_and_transparency_is_white():
    deep = Image.fromarray(np.full((4, 4), 32896, np.uint16))
    assert open_picture(saved(deep, "PNG")).getpixel((0, 0)) == (128, 128, 128)
    assert open_picture(saved(Image.new("RGBA", (4, 4)), "PNG")).getpixel((0, 0)) == (255,) * 3


def test_a_sideways_photo_gives_the_answer_of_its_upright_copy(classifier):
    model, upright = edgekit.load(classifier), shapes.picture(4)
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = saved(upright.rotate(90), "JPEG", exif=exif, quality=100, subsampling=0)
    assert np.abs(model.preprocess(sideways) - model.preprocess(upright)).max() < 0.05
    assert model.predict(sideways)[0].label == model.predict(upright)[0].label == "bar"


def enormous():
    data = bytearray(saved(PHOTO, "PNG"))
    data[16:24] = struct.pack(">II", 60_000, 60_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return data


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is not a picture"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "is not a picture"),
        (saved(PHOTO, "JPEG")[:900], "is damaged"),
        (enormous(), "60000 x 60000 pixels, and the limit is 256 million"),
        (None, "No such file"),
    ],
    ids=["empty", "postscript", "cut", "enormous", "missing"],
)
def test_a_bad_picture_gets_one_message(classifier, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    error = cli_json("run", classifier, "--image", tmp_path / "a.jpg", exit_code=2)["error"]
    assert cause in error
    assert "a.jpg" in error
