"""A picture model gives its source's result, keeps all of the picture, and refuses before work."""

import io

import numpy as np
import pytest
from PIL import Image

import edgekit
from edgekit_zoo.vision.drawings import drawing
from tests.support import graphs, upscalers
from tests.support.tools import cli_json


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("upscalers"), {}
    for kind in ("deep", "pooled", "strided", "fixed"):
        source = upscalers.save(folder / f"{kind}.onnx", kind)
        converted = edgekit.convert(source, output=folder / kind, preprocess="unit", quant="f32")
        made[kind] = converted.bundle
    return made


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        *(("deep", size) for size in [(1, 1), (5, 3), (31, 20), (2, 75), (75, 32), (33, 57)]),
        *(("pooled", size) for size in [(3, 4), (20, 32)]),
        *(("strided", size) for size in [(2, 6), (76, 50)]),
        *(("fixed", size) for size in [(8, 8), (31, 9), (13, 75)]),
    ],
    ids=str,
)
def test_a_picture_smaller_than_a_tile_gets_the_sources_result(bundles, kind, size, tmp_path):
    picture = drawing(2).resize(size)
    made = edgekit.load(bundles[kind]).predict(picture)
    assert np.abs(np.asarray(made) - upscalers.truth(tmp_path, picture, kind)).max() < 0.51


def test_an_int8_bundle_treats_a_tiny_picture_as_its_source_does(photos, tmp_path):
    options = {"preprocess": "unit", "calibration": photos, "min_psnr": 38}
    made = edgekit.convert(upscalers.save(tmp_path / "m.onnx"), output=tmp_path / "b", **options)
    picture = drawing(2).resize((3, 4))
    ours = np.asarray(edgekit.load(made).predict(picture))
    assert np.abs(ours - upscalers.truth(tmp_path, picture)).max() < 4


def test_a_size_that_the_source_does_not_take_still_gets_a_result(bundles):
    assert edgekit.load(bundles["strided"]).predict(drawing(2).resize((21, 13))).size == (42, 26)


def test_a_result_that_cannot_be_the_sources_says_so(bundles):
    with pytest.warns(UserWarning, match="a side of under 8 pixels"):
        assert edgekit.load(bundles["fixed"]).predict(drawing(2).resize((3, 40))).size == (6, 80)


def encoded(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


DISC = upscalers.logo().getchannel("A")
LOGOS = {
    "rgba": encoded(upscalers.logo()),
    "grey and alpha": encoded(upscalers.logo().convert("LA")),
    "grey with a key": encoded(DISC, transparency=0),
    "deep grey with a key": encoded(Image.fromarray(np.asarray(DISC, "u2") * 257), transparency=0),
    "colour with a key": encoded(DISC.convert("RGB"), transparency=(0, 0, 0)),
    "palette": encoded(upscalers.logo().quantize()),
    "gif": encoded(upscalers.logo(), "GIF"),
    "webp": encoded(upscalers.logo(), "WEBP", lossless=True),
    "tiff": encoded(upscalers.logo(), "TIFF"),
    "array": np.asarray(upscalers.logo()),
}


@pytest.mark.parametrize("form", LOGOS)
def test_a_white_logo_keeps_its_transparent_ground(bundles, form):
    made = edgekit.load(bundles["deep"]).predict(LOGOS[form])
    assert made.mode == "RGBA"
    assert made.getchannel("A") == DISC.resize((140, 80), Image.Resampling.BICUBIC)
    assert np.asarray(made)[np.asarray(made)[..., 3] > 0, :3].min() > 200


def test_hidden_colours_leave_no_fringe(bundles, tmp_path):
    model, blue = edgekit.load(bundles["deep"]), (40, 60, 160)
    plain = upscalers.truth(tmp_path, Image.new("RGB", DISC.size, blue))
    for hidden in ((0, 0, 0), (255, 255, 0)):
        made = np.asarray(model.predict(upscalers.logo(blue, hidden)))
        assert np.abs(made[..., :3] - plain)[made[..., 3] > 0].max() < 0.51
    assert model.predict(Image.new("RGBA", (9, 9), (*blue, 255))).mode == "RGB"


@pytest.mark.parametrize("suffix", ["png", "webp", "tiff", "gif"])
def test_run_writes_the_alpha_channel(bundles, suffix, tmp_path):
    upscalers.logo().save(logo := tmp_path / "logo.png")
    cli_json("run", bundles["deep"], logo, "-o", output := tmp_path / f"large.{suffix}")
    with Image.open(output) as written:
        pixels = np.asarray(written.convert("RGBA"))
    is_inside = np.asarray(DISC.resize((140, 80), Image.Resampling.BICUBIC)) >= 128
    assert ((pixels[..., 3] >= 128) == is_inside).all() and pixels[is_inside].min() > 127


@pytest.fixture
def no_work(monkeypatch):
    for model in (edgekit.ImageModel, edgekit.Detector):
        monkeypatch.setattr(model, "predict", lambda *_, **__: pytest.fail("The work began."))


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize(
    ("picture", "name", "cause"),
    [
        (Image.new("RGB", (9000, 2)), "a.webp", "18000 x 4 pixels"),
        (Image.new("RGB", (2, 8192)), "a.WEBP", "16,383"),
        (Image.new("RGB", (32751, 1)), "a.jpg", "65,500"),
        (Image.new("RGB", (32768, 1)), "a.gif", "65,535"),
        (upscalers.logo(), "a.jpeg", "no alpha channel"),
        (upscalers.logo(), "a.bmp", "no alpha channel"),
        (drawing(0), "given.png/results", "Cannot make the folder"),
    ],
)
def test_an_output_that_cannot_be_written_is_refused_first(bundles, picture, name, cause, tmp_path):
    picture.save(given := tmp_path / "given.png")
    refused = cli_json("run", bundles["deep"], given, "-o", tmp_path / name, exit_code=2)
    assert cause in refused["error"] and not (tmp_path / name).exists()


@pytest.mark.usefixtures("no_work")
def test_a_place_that_takes_no_file_is_refused_first(bundles, tmp_path):
    drawing(0).save(given := tmp_path / f"{'a' * 250}.png")
    (link := tmp_path / "link.png").symlink_to(tmp_path / "gone/a.png")
    for output in (tmp_path, link):
        refused = cli_json("run", bundles["deep"], given, "-o", output, exit_code=2)
        assert "Cannot write" in refused["error"]


def test_the_widest_webp_is_written(bundles, tmp_path):
    Image.new("RGB", (8191, 1)).save(given := tmp_path / "given.png")
    with Image.open(
        cli_json("run", bundles["deep"], given, "-o", tmp_path / "a.webp")["result"]
    ) as a:
        assert a.size == (16382, 2)


@pytest.mark.usefixtures("no_work")
def test_boxes_and_overlays_have_the_same_limits(tmp_path):
    Image.new("RGB", (18000, 2)).save(wide := tmp_path / "wide.png")
    options = {"quant": "f32", "preprocess": "unit", "labels": "red,green,blue"}
    source = graphs.Detector.save(tmp_path / "d.onnx")
    detector = edgekit.convert(source, output=tmp_path / "d", boxes="ssd", **options).bundle
    refused = cli_json("run", detector, wide, "-o", tmp_path / "a.webp", exit_code=2)
    assert "16,383" in refused["error"]
    made = edgekit.convert(graphs.colours(tmp_path / "s.onnx"), output=tmp_path / "s", **options)
    with pytest.raises(edgekit.InputError, match="16,383"):
        edgekit.load(made).predict(wide).save_overlay(tmp_path / "a.webp")
