"""Converting graphs for the engine, as a user does."""

import numpy as np
import pytest

import edgekit
from edgekit.bundle.folder import open_bundle
from edgekit_zoo.vision.drawings import drawing
from tests.support import graphs
from tests.support.engine_graphs import GRAPHS, saved, weights
from tests.support.tools import cli_json

PICTURES = {"preprocess": "unit size=58x45", "task": "tensors", "max_error": 1}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("source"), "blocks")


def manifest_of(made):
    return open_bundle(made.bundle).manifest


def widths(made):
    return {each.name: (each.bits, each.activation_bits) for each in manifest_of(made).layers}


def test_int8_needs_no_photos_and_is_the_default_only_with_them(source, tmp_path):
    made = edgekit.convert(source, output=tmp_path / "int8", quant="w8a8", **PICTURES)
    [part] = manifest_of(made).parts
    assert (part.runtime, part.files, part.ops["DEPTHWISE"]) == ("edgekit", ["model.program"], 3)
    assert widths(made)["wide"] == (8, 8)
    assert widths(made)["stem"] == widths(made)["filtered"] == (32, None)
    x = (model := edgekit.load(made)).preprocess(drawing(77))
    assert graphs.relative_error(model.run(x)["features"], graphs.run(source, x=x)[1]) < 0.02
    assert widths(edgekit.convert(source, output=tmp_path / "w8", **PICTURES))["wide"] == (8, None)


def test_drawings_make_the_weights_round_better_than_to_the_nearest(tmp_path):
    """Neighbouring pixels are alike, so a patch's errors can be made to cancel."""
    text = (
        "(float[1, 3, 32, 32] x) => (float[1, 32, 4, 4] y) { y = Conv <strides = [8, 8]> (x, w) }"
    )
    source = graphs.save(tmp_path / "patches.onnx", text, **weights(w=(32, 3, 8, 8)))
    plain = edgekit.convert(source, output=tmp_path / "plain", task="tensors")
    drawn = edgekit.convert(source, output=tmp_path / "drawn", task="tensors", preprocess="unit")
    x = edgekit.load(drawn).preprocess(drawing(77))
    [truth] = graphs.run(source, x=x)
    errors = [graphs.relative_error(edgekit.load(m).run(x)["y"], truth) for m in (plain, drawn)]
    assert errors[1] < 0.6 * errors[0]


@pytest.mark.parametrize("target", ["cpu", "onnx"])
def test_keep_float_undoes_the_layer_that_diff_blames(target, tmp_path):
    text = """(float[1, 32, 4, 4] x) => (float[1, 32, 4, 4] y) {
        first = Conv (x, w1)
        bent = Tanh (first)
        some = Mul (bent, mask)
        second = Conv (some, w2)
        rectified = Relu (second)
        y = Conv (rectified, w1)
    }"""
    constants = weights(w1=(32, 32, 1, 1), w2=(32, 32, 1, 1)) | {"mask": np.ones((32, 4, 4))}
    constants["w2"][:, 0], constants["mask"][0] = 40, 0  # A dead channel sets each row's step.
    source = graphs.save(tmp_path / "uneven.onnx", text, **constants)
    options = {"target": target, "max_wide_share": 0, "max_error": 1}
    harmed = edgekit.convert(source, output=tmp_path / "harmed", **options)
    report = cli_json("diff", harmed.bundle, "--source", source)
    assert report["worst"][0] == "second"
    first, second, last = report["layers"]
    assert last["accumulated"] > 0.2 > 0.02 > max(first["isolated"], last["isolated"])
    mended = edgekit.convert(source, output=tmp_path / "mended", keep_float="sec*", **options)
    assert [bits for bits, _ in widths(mended).values()] == [8, 32, 8]
    assert mended.verification.relative_error < 0.02 < 0.2 < second["isolated"]
    repaired = edgekit.convert(source, output=tmp_path / "repaired", target=target)
    assert widths(repaired) == widths(mended)
    with pytest.raises(edgekit.InputError, match=r"'secnod'.* The nearest are second"):
        edgekit.convert(source, output=tmp_path / "wrong", keep_float=["secnod"], **options)


@pytest.mark.parametrize("name", ["blocks", "attention"])
def test_diff_sees_the_bundles_own_weights(name, tmp_path):
    source, shape = saved(tmp_path, name), list(GRAPHS[name][0])
    options = {"shape": shape, "dynamic_shapes": "_,_,H,W", "quant": "w8a8", "max_error": 1}
    bundle = edgekit.convert(source, output=tmp_path / "bundle", **options).bundle
    layers = cli_json("diff", bundle, "--source", source)["layers"]
    assert all(each["isolated"] < (0.03 if each["bits"] == 8 else 1e-5) for each in layers)
    assert all(each["isolated"] > 1e-3 for each in layers if each["name"] in ("wide", "three"))


@pytest.mark.parametrize(
    ("body", "lack"),
    [("y = Softplus (first)", "Softplus"), ("y = Pow (first, w)", "Pow with this exponent")],
)
def test_an_operator_that_the_engine_lacks_is_named_and_runs_elsewhere(body, lack, tmp_path):
    text = f"(float[8, 8] x) => (float[8, 8] y) {{ s = MatMul (x, w) first = Sigmoid (s) {body} }}"
    source = graphs.save(tmp_path / "strange.onnx", text, **weights(w=(8, 8)))
    with pytest.warns(UserWarning, match=f"engine lacks {lack}, so .* ONNX Runtime"):
        made = edgekit.convert(source, output=tmp_path / "bundle", quant="f32")
    assert manifest_of(made).parts[0].runtime == "onnxruntime"
    x = graphs.normal(8, 8)
    assert np.allclose(edgekit.load(made).run(x)["y"], graphs.run(source, x=x)[0])
    with pytest.raises(edgekit.InputError, match=f"lacks {lack}.* needs `calibration=`"):
        edgekit.convert(source, output=tmp_path / "int8", quant="w8a8")
