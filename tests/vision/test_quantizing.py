"""Static int8, its repair, and the quantizations that need no calibration."""

import copy
import shutil
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator

import edgekit
from edgekit_converters.quantizers.ranges import Histogram
from edgekit_converters.schemes import static
from edgekit_converters.schemes.qdq import QdqWriter
from edgekit_converters.tasks.scoring.distance import RelativeError
from tests.support import graphs, shapes
from tests.support.tools import EDGEKIT, cli, cli_json, manifest, run

UNSEEN = range(500, 580)


def accuracy(bundle):
    model = edgekit.load(bundle)
    return np.mean([model.predict(shapes.picture(seed))[0].index == seed % 4 for seed in UNSEEN])


def confidence(bundle):
    model = edgekit.load(bundle)
    scores = ({p.index: p.score for p in model.predict(shapes.picture(seed))} for seed in UNSEEN)
    return np.mean([score[seed % 4] for seed, score in zip(UNSEEN, scores, strict=True)])


def kernels(bundle, tmp_path):
    """What ONNX Runtime makes of the graph."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(str(bundle / "model.onnx"), options)
    fused = onnx.load(tmp_path / "fused.onnx", load_external_data=False)
    return Counter(node.op_type for node in fused.graph.node)


def arrays(tmp_path, values):
    np.save(tmp_path / "samples.npy", np.asarray(values, np.float32))
    return tmp_path / "samples.npy"


def test_a_mobilenet_runs_in_integers_and_stays_right(
    classifier, float_classifier, shapes_onnx, photos, tmp_path
):
    made = edgekit.convert(
        **shapes_onnx, output=tmp_path / "out", target="onnx", calibration=photos
    )
    assert min(accuracy(classifier), accuracy(made)) >= accuracy(float_classifier) - 0.02 > 0.9
    assert sum(layer["activation_bits"] == 8 for layer in manifest(classifier)["layers"]) > 10
    fused, layers = kernels(made.bundle, tmp_path), manifest(made)["layers"]
    assert fused["QLinearConv"] + 1 == sum(layer["bits"] == 8 for layer in layers) > 18
    assert fused["QLinearMul"] > 5
    assert fused["BatchNormalization"] == 0


@pytest.fixture(scope="module")
def uneven(network, tmp_path_factory):
    """The same function, with one channel far louder than the rest, as real MobileNets have."""
    loud, output = copy.deepcopy(network), tmp_path_factory.mktemp("uneven")
    block = loud.blocks[1][0]
    with torch.no_grad():
        channel = block.bn1.bias.argmax()
        block.bn1.weight[channel] *= 1000
        block.bn1.bias[channel] *= 1000
        block.conv_dw.weight[channel] /= 1000
    options = {"target": "onnx", "preprocess": shapes.PREPROCESS}
    edgekit.convert(loud, output=output, quant="f32", **options)
    return {"source": output / "model.onnx", **options}


@pytest.mark.filterwarnings("ignore:.*failed its verification")
def test_a_collapse_is_caught_and_its_layers_are_named(uneven, photos, tmp_path):
    options = {"calibration": photos, "equalise": False, "max_wide_share": 0, "keep": True}
    with pytest.raises(edgekit.VerificationError, match=r"lost most.*: blocks\.1\.0\.conv_[pd]w"):
        edgekit.convert(**uneven, output=tmp_path / "out", **options)
    # Training differs between CPUs, and some networks still guess right from the loud channel.
    assert confidence(tmp_path / "out") < confidence(uneven["source"].parent) - 0.15

    found = cli_json("diff", tmp_path / "out", "--data", photos, "--plot", tmp_path / "plot.png")
    assert found["worst"][0] == "blocks.1.0.conv_dw"
    late = found["layers"][-3]
    assert late["accumulated"] > 10 * late["isolated"] > 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_repair_keeps_few_layers_in_float(uneven, photos, tmp_path):
    made = edgekit.convert(**uneven, output=tmp_path / "out", calibration=photos, equalise=False)
    wide = {layer["name"] for layer in manifest(made)["layers"] if layer["bits"] == 32}
    # The expansion before the loud channel has collapsed into the projection before it.
    assert {"blocks.0.0.conv_pw", "blocks.1.0.conv_dw"} <= wide
    assert len(wide) < len(manifest(made)["layers"]) / 2
    assert accuracy(made) > 0.9
    fused = kernels(made.bundle, tmp_path)
    assert fused["Conv"] + fused["FusedConv"] == len(wide - {"classifier"})


def test_equalisation_removes_the_need(uneven, photos, tmp_path):
    made = edgekit.convert(**uneven, output=tmp_path, calibration=photos, max_wide_share=0)
    assert manifest(made)["recipe"]["equalise"]
    assert accuracy(made) > 0.9
    assert (
        max(x["accumulated"] for x in cli_json("diff", tmp_path, "--data", photos)["layers"]) < 0.3
    )


def test_a_wide_layer_between_narrow_ones_keeps_its_float_weights(tmp_path, monkeypatch):
    text = """(float[1, 8, 6, 6] x) => (float[1, 8, 6, 6] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w1)
        b = Conv <pads = [1, 1, 1, 1]> (a, w2)
        y = Conv <pads = [1, 1, 1, 1]> (b, w3)
    }"""
    weights = {f"w{n}": graphs.normal(8, 8, 3, 3, seed=n) for n in (1, 2, 3)}
    real = QdqWriter.write
    monkeypatch.setattr(
        QdqWriter, "write", lambda s, w, bits, only: real(s, w, bits | {"b": 32}, only)
    )
    source, samples = graphs.save(tmp_path / "m.onnx", text, **weights), graphs.normal(40, 8, 6, 6)
    made = edgekit.convert(
        source, output=tmp_path / "out", target="onnx", calibration=arrays(tmp_path, samples)
    )
    fused = kernels(made.bundle, tmp_path)
    assert (fused["QLinearConv"], fused["Conv"]) == (2, 1)


@pytest.mark.parametrize(
    "attributes",
    ["strides = [2, 1], pads = [1, 0, 2, 1]", 'auto_pad = "SAME_UPPER"', "dilations = [2, 2]"],
)
@pytest.mark.parametrize("group", [1, 2, 8])
def test_bias_correction_leaves_no_mean_error(tmp_path, attributes, group):
    text = f"""(float[1, 8, 9, 9] x) => (float[1, 8, H, W] y) {{
        y = Conv <group = {group}, {attributes}> (x, w)
    }}"""
    weight = graphs.normal(8, 8 // group, 3, 3) * 0.02
    weight[:, 0, 1, 1] = 8  # This sets a step at which all the others round to zero.
    samples = 5 + graphs.normal(60, 8, 9, 9)
    source = graphs.save(tmp_path / "m.onnx", text, w=np.abs(weight))
    made = edgekit.convert(
        source, output=tmp_path / "out", target="onnx", calibration=arrays(tmp_path, samples)
    )
    model = edgekit.load(made)
    errors = [model.run(x[None])["y"] - graphs.run(source, x=x[None])[0] for x in samples]
    assert abs(np.mean(errors)) < 0.05


def test_a_nearly_dead_channel_keeps_its_bias(tmp_path):
    text = "(float[1, 4, 5, 5] x) => (float[1, 3, 5, 5] y) { y = Conv (x, w, b) }"
    weight = graphs.normal(3, 4, 1, 1) * np.reshape([1, 1e-9, 0], (3, 1, 1, 1))
    source = graphs.save(tmp_path / "m.onnx", text, w=weight, b=[0.0, 5, -3])
    samples = graphs.normal(40, 4, 5, 5)
    made = edgekit.convert(
        source, output=tmp_path / "out", target="onnx", calibration=arrays(tmp_path, samples)
    )
    y = edgekit.load(made).run(samples[:1])["y"]
    assert np.abs(y[0, 1] - 5).max() < 0.1
    assert np.abs(y[0, 2] + 3).max() < 0.1


def test_a_range_gives_up_a_stray_value_but_not_a_real_tail():
    values = np.abs(graphs.normal(2_000_000))
    strayed, tailed = Histogram(), Histogram()
    strayed.add(np.append(values, np.float32(20)))
    tailed.add(np.append(values, np.full(20_000, 20, np.float32)))
    assert strayed.grid(8).zero == 0
    assert 255 * strayed.grid(8).scale < 19 < 255 * tailed.grid(8).scale


def test_an_output_that_ignores_its_input_is_all_error():
    error, constant = RelativeError(), 10 * graphs.normal(100)
    for seed in range(50):
        error.add(constant, constant + graphs.normal(100, seed=seed + 1))
    assert 0.95 < error.value < 1.05


def test_without_calibration_it_is_w8(shapes_onnx, tmp_path):
    options = {**shapes_onnx, "output": tmp_path, "target": "onnx"}
    with pytest.raises(edgekit.InputError, match="needs `calibration=`"):
        edgekit.convert(**options, quant="w8a8")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        made = edgekit.convert(**options)
    assert (made.quant, made.verification.data) == ("w8", "drawn pictures")
    ours, floats = (path / "model.weights" for path in (tmp_path, shapes_onnx["source"].parent))
    assert ours.stat().st_size < 0.3 * floats.stat().st_size
    assert accuracy(made) > 0.9


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize("ratio", [0.8, 1.5])
def test_slower_than_float_is_said(tmp_path, monkeypatch, ratio):
    monkeypatch.setattr("edgekit_converters.verification.timing.speedup", lambda *_: ratio)
    source, samples = graphs.mlp(tmp_path / "m.onnx"), arrays(tmp_path, graphs.normal(99, 16))
    done = cli("convert", source, "--calibration", samples, "-o", tmp_path / "out")
    assert f"{ratio:.2f} times that of float" in done.stdout
    assert ("slower than float" in done.stderr) == (ratio < 1)


def test_f16_leaves_large_values_in_float32(tmp_path):
    text = """(float[1, 16] x) => (float[1, 16] y) {
        small = MatMul (x, w1)
        large = MatMul (small, w2)
        back = Div (large, k)
        y = MatMul (back, w1)
    }"""
    weights = {"w1": graphs.normal(16, 16), "w2": 5000 * graphs.normal(16, 16), "k": 1e5}
    source, x = graphs.save(tmp_path / "m.onnx", text, **weights), graphs.normal(1, 16)
    made = edgekit.convert(source, output=tmp_path / "out", quant="f16")
    assert [layer["bits"] for layer in manifest(made)["layers"]] == [16, 32, 16]
    # Unlike ONNX Runtime on x86, the reference really computes in float16.
    [y] = ReferenceEvaluator(onnx.load(made.bundle / "model.onnx")).run(None, {"x": x})
    assert 0 < graphs.relative_error(y, graphs.run(source, x=x)[0]) < 0.005
    assert cli_json("diff", made.bundle)["layers"][1]["isolated"] < 0.002


@pytest.mark.parametrize("quant", ["f32", "f16"])
def test_output_that_is_not_finite_fails(tmp_path, quant):
    text = "(float[1, 4] x) => (float[1, 4] y) { a = MatMul (x, w) \n y = Sqrt (a) }"
    source = graphs.save(tmp_path / "m.onnx", text, w=graphs.normal(4, 4))
    failed = cli_json("convert", source, "--quant", quant, "-o", tmp_path / "out", exit_code=3)
    assert "not finite" in failed["error"]
    assert not (tmp_path / "out").exists()


def test_verification_sees_no_photo_of_calibration(shapes_onnx, photos, tmp_path, monkeypatch):
    jobs, real = [], static.static_scheme
    name = "edgekit_converters.pipeline.graph_stages.static_scheme"
    monkeypatch.setattr(name, lambda job, *bits: jobs.append(seen(job.samples)) or real(job, *bits))

    def seen(samples):
        return [{x["image"].tobytes() for x in part} for part in list(vars(samples).values())[:3]]

    folder = shutil.copytree(photos, tmp_path / "photos")
    shutil.copytree(photos, folder / "copies")
    (folder / "notes.txt").write_text("Taken in May.")
    (folder / "cut.png").write_bytes((photos / "0.png").read_bytes()[:200])
    with pytest.warns(UserWarning, match="Skipped 2 files"):
        made = edgekit.convert(
            **shapes_onnx, output=tmp_path / "out", target="onnx", calibration=folder
        )
    [(calibration, tuning, verification)] = jobs
    assert made.verification.samples == len(verification) == 48
    assert not verification & (calibration | tuning)
    assert not calibration & tuning


@pytest.mark.parametrize(("count", "cause"), [(0, "holds no pictures"), (1, "holds one sample")])
def test_too_few_photos(shapes_onnx, tmp_path, count, cause):
    (folder := tmp_path / "photos").mkdir()
    with pytest.raises(edgekit.InputError, match=cause):
        edgekit.convert(
            **shapes_onnx, output=tmp_path / "out", calibration=shapes.folder(folder, range(count))
        )


PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.slow
def test_memory_is_flat_from_16_to_512_samples(tmp_path):
    """One sample's tensors are 3 MB, so keeping them would take 1.5 GB."""
    text = """(float[1, 3, 192, 192] x) => (float[1, 16, 1, 1] y) {
        a = Conv (x, w)
        b = Relu (a)
        y = GlobalAveragePool (b)
    }"""
    source = graphs.save(tmp_path / "m.onnx", text, w=graphs.normal(16, 3, 3, 3))
    peaks = []
    for count in (16, 512):
        (tmp_path / "recipe.yaml").write_text(f"calibration_samples: {count}\nmax_error: 1")
        folder = shapes.folder(tmp_path / str(count), range(count))
        flags = ["--calibration", folder, "--preprocess", "unit", "--recipe", "recipe.yaml"]
        peak = run(sys.executable, "-c", PEAK, *EDGEKIT, "convert", source, *flags, cwd=tmp_path)
        peaks.append(int(peak))
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.slow
@pytest.mark.long
def test_a_graph_of_more_than_two_gigabytes_loads_after_a_move(tmp_path):
    count, side = 9, 8192
    lines = "\n".join(f"h{n + 1} = MatMul (h{n}, w{n})" for n in range(count))
    source = graphs.save(
        tmp_path / "m.onnx", f"(float[1, {side}] h0) => (float[1, {side}] h{count}) {{ {lines} }}"
    )
    model = onnx.load(source)
    for n in range(count):
        np.roll(np.eye(side, dtype=np.float32), n, axis=1).tofile(tmp_path / f"{n}.bin")
        tensor = model.graph.initializer.add(name=f"w{n}", data_type=1, dims=[side, side])
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=f"{n}.bin")
    source.write_bytes(model.SerializeToString())
    np.save(tmp_path / "x.npy", x := graphs.normal(1, side))
    made = edgekit.convert(
        source, output=tmp_path / "out", quant="f32", verify_data=tmp_path / "x.npy"
    )
    assert made.size_bytes > 2**31
    [y] = edgekit.load(made.bundle.rename(tmp_path / "moved")).run(x).values()
    assert (y == np.roll(x, sum(range(count)), axis=1)).all()
    shutil.rmtree(tmp_path)


def test_a_branch_spends_no_range_on_what_the_rectifier_cuts_off(tmp_path):
    text = """(float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y) {
        branch = Conv (x, w, b)
        sum = Add (branch, x)
        positive = Relu (sum)
        y = Conv (positive, w)
    }"""
    weights = {"w": np.eye(4).reshape(4, 4, 1, 1), "b": [0.0, 0, 0, -500]}
    source, samples = graphs.save(tmp_path / "m.onnx", text, **weights), graphs.normal(60, 4, 8, 8)
    options = {"calibration": arrays(tmp_path, samples), "max_wide_share": 0, "equalise": False}
    made = edgekit.convert(source, output=tmp_path / "o", **options)
    assert made.verification.relative_error < 0.03
