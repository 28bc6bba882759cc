"""Every kind of source gives what its own library computes."""

import json
import pickle

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from safetensors.torch import save_file

import edgekit
from edgekit_zoo.catalog import catalog
from edgekit_zoo.vision.drawings import drawing
from edgekit_zoo.vision.preprocessing import read_preprocess
from edgekit_zoo.vision.pytorch.libraries import architecture_named
from edgekit_zoo.vision.pytorch.torch_export import randomize
from edgekit_zoo.vision.readers import open_graph_source
from edgekit_zoo.vision.source import ReadOptions
from tests.support import graphs, shapes, tiny
from tests.support.tools import assert_same_logits, cli_json, float_model, manifest

PHOTO = drawing(1, 150).crop((0, 0, 150, 101))
# benchmarks/vision/zoo.py converts all of them.
ONE_OF_EACH_FAMILY = ["mobilenetv3-small", "efficientvit-m0", "efficientvit-b0", "shvit-s1"]
ONE_OF_EACH_FAMILY += ["mnasnet", "mobilenetv4-small", "lraspp-mobilenetv3"]
ARCH = "mobilenetv3_small_050"


def assert_same_as(network, model, tensor):
    with torch.no_grad():
        truth = network.eval()(tensor)
    [ours] = model.run(model.preprocess(PHOTO)).values()
    assert_same_logits(ours, getattr(truth, "logits", truth).numpy())


@pytest.mark.filterwarnings("ignore:.*random weights")
@pytest.mark.slow
@pytest.mark.parametrize("name", ONE_OF_EACH_FAMILY)
def test_a_zoo_entry_converts(name, tmp_path):
    small = None if name == "efficientvit-m0" else "size=128"
    options = {"quant": "w8a8", "random_weights": True, "preprocess": small}
    made = edgekit.convert(name, output=tmp_path, **options)
    described = manifest(made)
    assert (described["task"], described["source"]["random_weights"]) == (
        catalog()[name].task,
        True,
    )
    assert described["classes"]["labels"] is None
    assert made.verification.relative_error < 0.5
    assert made.size_bytes < 1.4e6 * catalog()[name].million_parameters
    with pytest.warns(UserWarning, match="its answers mean nothing"):
        edgekit.load(made)


@pytest.mark.filterwarnings("ignore:.*random weights")
@pytest.mark.slow
@pytest.mark.parametrize("name", ["mobilenetv3-small", "efficientvit-m0"])
def test_f32_equals_pytorch(name, tmp_path):
    [(inputs, outputs)] = open_graph_source(name, ReadOptions(random_weights=True)).export().cases
    model = float_model(name, tmp_path, random_weights=True)
    [ours], [other] = (model.run(x).values() for x in (inputs, model.preprocess(PHOTO)))
    assert_same_logits(ours, outputs["output"])
    assert graphs.relative_error(other, ours) > 0.02


def test_every_zoo_entry_names_weights_that_its_library_knows():
    for name, entry in catalog().items():
        if "/" in entry.architecture:
            assert architecture_named(name).name == entry.architecture


@pytest.fixture(scope="module")
def tuned():
    network = timm.create_model(ARCH, num_classes=4)
    randomize(network, read_preprocess(shapes.PREPROCESS).settled())
    return network


def test_a_timm_folder_brings_its_own_preprocessing_and_labels(tuned, tmp_path):
    own = {"input_size": [3, 64, 48], "crop_pct": 0.8, "interpolation": "lanczos"}
    own |= {"mean": [0.1, 0.2, 0.7], "std": [0.5, 0.3, 0.4]}
    config = {"architecture": ARCH, "num_classes": 4, "label_names": shapes.CLASSES}
    (tmp_path / "config.json").write_text(json.dumps(config | {"pretrained_cfg": own}))
    save_file(tuned.state_dict(), tmp_path / "model.safetensors")
    model = float_model(tmp_path, tmp_path)
    assert model.labels == shapes.CLASSES
    assert_same_as(tuned, model, timm.data.create_transform(**own)(PHOTO)[None])


def test_a_training_checkpoint_with_a_head_of_1000_gets_no_labels(tmp_path):
    network = torchvision.models.resnet18()
    state = {f"module.{key}": value for key, value in network.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "best.pth")
    model = float_model(tmp_path / "best.pth", tmp_path, arch="torchvision/resnet18")
    assert model.labels[:2] == ["class 0", "class 1"]
    transform = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    assert_same_as(network, model, transform(PHOTO)[None])


def test_own_weights_set_the_size_of_the_head(tuned, tmp_path):
    save_file(tuned.state_dict(), tmp_path / "w.safetensors")
    options = {"arch": f"timm/{ARCH}", "preprocess": shapes.PREPROCESS}
    model = float_model(tmp_path / "w.safetensors", tmp_path, **options)
    assert_same_as(tuned, model, torch.tensor(model.preprocess(PHOTO)))
    scored = cli_json("eval", tmp_path / "f32", "--data", shapes.folder(tmp_path / "d", range(4)))
    assert scored["top1_agreement"] == 1
    with pytest.raises(edgekit.InputError, match="resnet18"):
        float_model(tmp_path / "w.safetensors", tmp_path, arch="timm/resnet18")


def test_a_pickle_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "w.pth").write_bytes(pickle.dumps({"w": Payload()}, protocol=2))
    with pytest.raises(edgekit.InputError, match=r"w\.pth"):
        float_model(tmp_path / "w.pth", tmp_path, arch="timm/resnet18")
    assert not (tmp_path / "ran").exists()


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=32, patch_size=8, num_hidden_layers=2, id2label=dict(enumerate("abc")), **sizes
    )
    network = tiny.randomized(transformers.ViTForImageClassification(config))
    network.save_pretrained(folder)
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}, resample=3)
    processor.save_pretrained(folder)
    return folder, network, processor


def test_a_transformers_classifier(vit, photos, tmp_path):
    folder, network, processor = vit
    model = float_model(folder, tmp_path)
    assert model.labels == ["a", "b", "c"]
    assert_same_as(network, model, processor(PHOTO, return_tensors="pt").pixel_values)
    options = {"output": tmp_path / "int8", "calibration": photos}
    for target, more, product in (
        ("onnx", {"equalise": True}, "MatMulIntegerToFloat"),
        ("cpu", {}, "CONVOLUTION"),
    ):
        made = edgekit.convert(folder, target=target, **options, **more)
        assert manifest(made)["parts"][0]["ops"][product] >= 10
        layers = cli_json("diff", made.bundle, "--data", photos)["layers"]
        assert 0 < max(layer["isolated"] for layer in layers) < 0.05


def test_a_module_of_tensors_is_left_as_it_was(tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.Dropout(), torch.nn.Tanh())
    model, x = float_model(module, tmp_path, shape="2,6"), graphs.normal(2, 6)
    assert module.training
    assert_same_logits(model.run(x)["output"], module.eval()(torch.tensor(x)).detach().numpy())
    with pytest.raises(edgekit.InputError, match="does not say what it takes"):
        float_model(module, tmp_path)


@pytest.mark.parametrize("options", [{"opset": 9}, {"opset": 22}, {"external": True}], ids=str)
def test_a_plain_onnx_file_takes_and_returns_named_arrays(tmp_path, options):
    source, x = graphs.mlp(tmp_path / "m.onnx", **options), graphs.normal(1, 16)
    outputs = float_model(source, tmp_path).run({"x": x})
    assert list(outputs) == ["y", "hidden"]
    assert_same_logits(outputs["y"], graphs.run(source, x=x)[0])
    np.save(tmp_path / "x.npy", x)
    given = ("--input", f"x={tmp_path / 'x.npy'}", "-o", tmp_path / "y.npz")
    assert cli_json("run", tmp_path / "f32", *given)["outputs"]["y"]["shape"] == [1, 8]
    assert (np.load(tmp_path / "y.npz")["y"] == outputs["y"]).all()


def test_outputs_whose_shape_depends_on_the_values(tmp_path):
    text = """(float[1, 6] x, int64[1] k) => (int64[2, N] at, int64[1] next) {
        positive = Relu (x)
        at = NonZero (positive)
        next = Add (k, k)
    }"""
    model = float_model(graphs.save(tmp_path / "m.onnx", text), tmp_path)
    outputs = model.run({"x": [[1, -1, -1, 1, -1, -1]], "k": [4]})
    assert (outputs["at"][1].tolist(), outputs["next"].tolist()) == ([0, 3], [8])
    with pytest.raises(edgekit.InputError, match="not int64"):
        model.run({"x": np.ones((1, 6)), "k": [0.5]})


def test_unknown_dimensions_are_asked_for(tmp_path):
    text = "(float[N, 3, H, W] x) => (float[N, 3, H, W] y) { y = Relu (x) }"
    source = graphs.save(tmp_path / "m.onnx", text)
    error = cli_json("convert", source, "-o", tmp_path / "out", exit_code=2)["error"]
    assert "unknown dimensions" in error
    assert "--shape x=N,3,N,N" in error
    assert float_model(source, tmp_path, shape="2x3x4x5").outputs["y"] == ("float32", [2, 3, 4, 5])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "w.bin").unlink(), "w.bin, which is not beside it"),
        (lambda folder: (folder / "w.bin").write_bytes(b"1"), "w.bin is cut short"),
        (lambda folder: (folder / "m.onnx").write_text("version 1"), "is not an ONNX model"),
    ],
)
def test_a_damaged_onnx_file_gets_one_message(tmp_path, damage, cause):
    source = graphs.mlp(tmp_path / "m.onnx", external=True)
    damage(tmp_path)
    assert cause in cli_json("convert", source, "-o", tmp_path / "out", exit_code=2)["error"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": "a,b"}, "2 names, and the model has 4 classes"),
        ({"preprocess": "unit size=32"}, "and `preprocess=` makes it"),
        ({"preprocess": None}, "`labels=` needs `preprocess=`"),
        ({"context": 64}, "`context=` has no meaning"),
        ({"quant": "w4"}, "It has w8, w8a8, f16, f32"),
        ({"target": "npu", "quant": None}, "does not take vision models"),
    ],
)
def test_options_that_do_not_fit_are_refused(shapes_onnx, tmp_path, options, cause):
    with pytest.raises(edgekit.InputError, match=cause):
        edgekit.convert(**shapes_onnx | {"quant": "w8"} | options, output=tmp_path / "out")
    assert not list(tmp_path.iterdir())
