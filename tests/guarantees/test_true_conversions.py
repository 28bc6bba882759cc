"""What a conversion says of its result is true, and it says what matters most first."""

import numpy as np
import pytest

import edgekit
from edgekit.common.progress import reporter
from tests.support import graphs
from tests.support.tools import cli, manifest


def samples(folder, *shape):
    np.save(path := folder / "samples.npy", graphs.normal(40, *shape))
    return path


def recurrent(path):
    """Most of its weights and its arithmetic are in an LSTM."""
    text = """(float[4, 1, 16] x) => (float[4, 1, 1, 16] y) {
        narrow = MatMul (x, w1)
        states = LSTM <hidden_size = 16> (narrow, w, r)
        y = MatMul (states, w2)
    }"""
    shapes = {"w1": (16, 24), "w": (1, 64, 24), "r": (1, 64, 16), "w2": (16, 16)}
    return graphs.save(path, text, **{n: graphs.normal(*s) / 5 for n, s in shapes.items()})


def test_int8_that_left_most_arithmetic_in_float_says_so_first(tmp_path):
    source, out = recurrent(tmp_path / "m.onnx"), tmp_path / "out"
    made = cli("convert", source, "-o", out, "--calibration", samples(tmp_path, 4, 1, 16))
    share = (64 * 24 + 64 * 16) / (64 * 24 + 64 * 16 + 16 * 24 + 16 * 16)
    for shown in (made, cli("inspect", out)):
        first = shown.stdout.splitlines()[0]
        assert f"int8 did not work: {share:.0%} of the arithmetic stayed float" in first
        assert "LSTM" in first
    with pytest.warns(UserWarning, match=rf"{share:.0%} of the weights stayed float"):
        edgekit.convert(source, output=out, quant="w8")


def test_int8_that_repair_undid_names_the_layer(tmp_path):
    text = "(float[1, 64] x) => (float[1, 8] y) { large = MatMul (x, w1) y = MatMul (large, w2) }"
    sizes = np.r_[1e3, np.ones(63)]
    weights = {"w1": graphs.normal(64, 64) / sizes[:, None], "w2": graphs.normal(64, 8)}
    source = graphs.save(tmp_path / "m.onnx", text, **weights)
    uneven = [(graphs.normal(1, 64, seed=seed) * sizes).astype("f4") for seed in range(40)]
    options = {"calibration": uneven, "max_wide_share": 1, "equalise": False}
    with pytest.warns(UserWarning, match=r"int8 did not work: 89%.*missed its bar.* large"):
        edgekit.convert(source, output=tmp_path / "out", **options)


def test_int8_that_worked_has_no_warning(tmp_path):
    source, out = graphs.mlp(tmp_path / "m.onnx"), tmp_path / "out"
    made = cli("convert", source, "-o", out, "--calibration", samples(tmp_path, 16))
    assert made.stdout.startswith("Bundle") and "did not work" not in made.output


def test_inspect_says_that_parts_are_meant_for_an_npu(checkpoint, tmp_path):
    options = {"target": "npu", "chunk": 16, "context": 64, "calibration_windows": 2}
    shown = cli("inspect", edgekit.convert(checkpoint, output=tmp_path / "out", **options).bundle)
    assert "parts meant for an NPU" in shown.stdout and "on the NPU" not in shown.stdout


@pytest.mark.parametrize("stage", ["Ranking layers", "Measuring sensitivity"])
def test_keep_writes_the_bundle_before_it_ranks_layers(stage, checkpoint, tmp_path):
    options = {"source": checkpoint, "max_kl": 0, "context": 64}
    if stage == "Ranking layers":
        options = {"source": graphs.mlp(tmp_path / "m.onnx"), "max_error": 0, "max_wide_share": 0}
        options["calibration"] = samples(tmp_path, 16)

    def interrupt(name, done, total):
        if name == stage:
            raise KeyboardInterrupt

    token = reporter.set(interrupt)
    with pytest.raises(KeyboardInterrupt):
        edgekit.convert(**options, output=(out := tmp_path / "out"), keep=True)
    reporter.reset(token)
    assert manifest(out)["verification"]["status"] == "failed"

    with pytest.raises(edgekit.VerificationError, match="lost most"):
        edgekit.convert(**options, output=out, keep=True)
    assert manifest(out)["verification"]["worst_layers"]


def test_a_mask_that_finds_nothing_in_noise_converts_in_float(tmp_path):
    """As in a text detector, a quotient becomes a product before a sigmoid that is nearly shut."""
    text = """(float[N, 3, H, W] x) => (float[N, 1, H, W] y) {
        sums = Conv (x, w, b)
        squares = Mul (sums, sums)
        scaled = Div (squares, six)
        shifted = Add (scaled, shift)
        y = Sigmoid (shifted)
    }"""
    weights = {"w": graphs.normal(1, 3, 1, 1) / 50, "b": [30.0], "six": [6.0], "shift": [-164.0]}
    source = graphs.save(tmp_path / "m.onnx", text, **weights)
    made = edgekit.convert(source, output=tmp_path / "out", quant="f32", shape=[1, 3, 32, 32])
    x = 30 * graphs.normal(1, 3, 32, 32)
    assert np.allclose(edgekit.load(made).run(x)["y"], graphs.run(source, x=x)[0], atol=1e-4)
