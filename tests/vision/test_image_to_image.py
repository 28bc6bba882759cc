"""Models from picture to picture: tiles, ranges, PSNR, and collapsing linear convolutions."""

import runpy

import numpy as np
import pytest
import torch
from PIL import Image
from timm.models.byobnet import LayerFn, RepVggBlock

import edgekit
from edgekit_zoo.vision.drawings import drawing
from tests.support import graphs, shapes
from tests.support.tools import ROOT, cli_json, float_model, manifest


def levels(picture):
    return np.asarray(picture, float)


@pytest.fixture(scope="module")
def enlarger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("enlarger")
    source = graphs.Enlarger.save(folder / "m.onnx")
    return edgekit.convert(source, output=folder / "b", preprocess="symmetric", quant="f32").bundle


@pytest.mark.parametrize("size", [(64, 64), (65, 64), (201, 127), (300, 64)])
def test_tiles_give_what_the_whole_picture_would(enlarger, size):
    photo = drawing(1).resize(size)
    whole = graphs.Enlarger.truth((levels(photo) / 127.5 - 1).astype("f4").transpose(2, 0, 1)[None])
    truth = (127.5 * (whole["y"][0].transpose(1, 2, 0) + 1)).clip(0, 255)
    assert np.abs(levels(edgekit.load(enlarger).predict(photo)) - truth).max() < 0.51


def test_a_picture_smaller_than_a_tile_keeps_its_size(enlarger):
    made = edgekit.load(enlarger).predict(Image.new("RGB", (1, 90), (200, 100, 50)))
    assert made.size == (2, 180) and made.getpixel((1, 90)) == pytest.approx((200, 100, 50), abs=25)


def same_size(path, body, channels=3, **weights):
    shape = f"float[1, {channels}, 64, 64]"
    return graphs.save(path / "m.onnx", f"({shape} x) => ({shape} y) {{ {body} }}", **weights)


def test_tiles_that_cannot_agree_are_blended(tmp_path):
    body = "mean = GlobalAveragePool (x)\n shift = Mul (mean, share)\n y = Sub (x, shift)"
    model = float_model(same_size(tmp_path, body, share=0.1), tmp_path, preprocess="symmetric")
    ramp = np.tile(np.linspace(20, 235, 200)[:, None], (64, 1, 3)).astype(np.uint8)
    change = (levels(model.predict(ramp)) - ramp)[32, :, 0]
    assert np.ptp(change) > 10 and np.abs(np.diff(change)).max() <= 1


@pytest.mark.parametrize(("gain", "shift"), [(1, 0), (0.5, 0.5), (127.5, 127.5)])
def test_the_range_of_the_output_is_found(gain, shift, tmp_path):
    source = same_size(
        tmp_path, "a = Mul (x, gain)\n y = Add (a, shift)", gain=1.0 * gain, shift=1.0 * shift
    )
    assert float_model(source, tmp_path, preprocess="symmetric").predict(drawing(0)) == drawing(0)


def test_an_output_unlike_its_input_needs_its_range_stated(tmp_path):
    source, options = same_size(tmp_path, "y = Neg (x)"), {"preprocess": "symmetric"}
    with pytest.raises(edgekit.InputError, match='`output_pixels="symmetric"`'):
        float_model(source, tmp_path, task="image-to-image", **options)
    model = float_model(source, tmp_path, output_pixels="symmetric", **options)
    assert (levels(model.predict(drawing(0))) == 255 - levels(drawing(0))).all()


def test_a_model_of_brightness_keeps_the_colours(tmp_path):
    source = same_size(tmp_path, "y = Add (x, lift)", 1, lift=10 / 255)
    made = float_model(source, tmp_path, preprocess="unit").predict(
        Image.new("RGB", (70, 9), (200, 90, 30))
    )
    assert made.getpixel((69, 8)) == (210, 100, 40)


def test_eval_gives_the_psnr_against_targets(tmp_path):
    float_model(same_size(tmp_path, "y = Add (x, lift)", lift=3 / 255), tmp_path, preprocess="unit")
    (tmp_path / "data/targets").mkdir(parents=True)
    Image.new("RGB", (80, 70), (100,) * 3).save(tmp_path / "data/a.png")
    Image.new("RGB", (80, 70), (105,) * 3).save(tmp_path / "data/targets/a.png")
    result = cli_json("eval", tmp_path / "f32", "--data", tmp_path / "data")
    figures = [result[key] for key in ("psnr_db", "float_psnr_db", "bicubic_psnr_db")]
    assert figures == pytest.approx(20 * np.log10(255 / np.array([2, 2, 5])))


def test_the_gate_is_a_psnr_and_run_writes_the_result(enlarger, photos, tmp_path):
    flags = enlarger.parent / "m.onnx", "--preprocess", "symmetric", "--calibration", photos
    failed = cli_json("convert", *flags, "--min-psnr", 70, "-o", tmp_path / "b", exit_code=3)
    assert "PSNR" in failed["error"] and 40 < failed["verification"]["psnr_to_float_db"] < 70
    result = cli_json("run", enlarger, "--image", photos / "0.png", "-o", tmp_path / "big.png")
    assert Image.open(result["result"]).size == (128, 128)


def test_sesr_trains_collapses_and_equals_its_trained_form(tmp_path):
    example = runpy.run_path(str(ROOT / "examples/sesr/sesr.py"))
    trained = example["trained"](shapes.folder(tmp_path / "photos", range(4)), 40)
    model = float_model(trained, tmp_path, preprocess="symmetric size=48 channels=grey")
    made = manifest(tmp_path / "f32")
    assert [layer["shape"] for layer in made["layers"]] == [[16, 25], *[[16, 144]] * 5, [4, 400]]
    assert made["parts"][0]["ops"]["CONVOLUTION"] == 7 and made["picture_output"]["blend"] == 0
    with torch.no_grad():
        truth = trained(torch.from_numpy(x := model.preprocess(drawing(0)))).numpy()
    assert np.abs(model.run(x)["output"] - truth).max() < 1e-4


def test_repvgg_blocks_collapse(tmp_path):
    torch.manual_seed(0)
    blocks = [(8, 8, {}), (8, 16, {"stride": 2}), (16, 16, {"group_size": 4})]
    network = torch.nn.Sequential(*(RepVggBlock(a, b, layers=LayerFn(), **k) for a, b, k in blocks))
    network(torch.randn(4, 8, 9, 9) + 1)
    model = float_model(network, tmp_path, example_inputs=(x := torch.randn(1, 8, 9, 9)))
    assert manifest(tmp_path / "f32")["parts"][0]["ops"] == {"CONVOLUTION": 3, "MAP": 1}
    assert np.allclose(model.run(x.numpy())["output"], network.eval()(x).detach(), atol=1e-5)


PADDED = "<pads = [1, 1, 1, 1]>"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"a = Conv (x, up)\n y = Conv {PADDED} (a, down3)", 1),
        (f"a = Conv (x, up, bias)\n y = Conv {PADDED} (a, down3)", 2),
        ("a = Conv (x, narrow)\n y = Conv (a, widen)", 2),
        ("a = Conv <pads = [2, 2, 0, 0]> (x, same3)\n y = Add (a, x)", 1),
        (f"a = Conv {PADDED} (x, same3)\n b = Add (a, x)\n y = Mul (a, b)", 1),
    ],
    ids=[
        "no bias before padding",
        "a bias before padding",
        "cheaper apart",
        "off centre",
        "shared",
    ],
)
def test_only_exact_and_cheaper_merges_are_made(body, left, tmp_path):
    weights = {"up": graphs.normal(32, 8, 1, 1), "down3": graphs.normal(8, 32, 3, 3)}
    weights |= {"narrow": graphs.normal(2, 8, 1, 1), "widen": graphs.normal(8, 2, 1, 1)}
    source = same_size(
        tmp_path, body, 8, bias=graphs.normal(32), same3=graphs.normal(8, 8, 3, 3), **weights
    )
    ours = float_model(source, tmp_path).run(x := graphs.normal(1, 8, 64, 64))["y"]
    assert graphs.relative_error(ours, graphs.run(source, x=x)[0]) < 1e-5
    assert len(manifest(tmp_path / "f32")["layers"]) == left
