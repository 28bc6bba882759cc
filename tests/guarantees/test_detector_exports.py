"""Detectors in ONNX files: outputs that hold nothing, and what Ultralytics says of its exports.

The graphs are model-written. Their shapes and their metadata are those of Ultralytics 8.4.
"""

import json
from contextlib import suppress

import numpy as np
import onnx
import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import edgekit
from edgekit_zoo.vision.drawings import drawing
from edgekit_zoo.vision.readers import open_graph_source
from edgekit_zoo.vision.source import ReadOptions
from tests.support import graphs
from tests.support.tools import cli, cli_json, float_model, manifest

NAMES = {0: "cat", 1: "dog", 2: "it's a bird"}
#: In an input of 64 x 64, a dog of these corners, which are 160, 80, 480, 240 in ``RED``'s pixels
#: if that is letterboxed.
DOG = [16, 24, 48, 40, 0.9, 1]
RED = Image.new("RGB", (640, 320), "red")

SEES_RED = """
    mix = Conv (x, redness)
    most = ReduceMax <keepdims = 0> (mix)
    is_red = Greater (most, nearly)
    seen = Cast <to = 1> (is_red)
"""
RED_WEIGHTS = {"redness": np.reshape([1.0, -1, -1], (1, 3, 1, 1)), "nearly": 0.99}


def only_for_red(path, table, **metadata):
    """A model that gives the table for a picture with pure red in it, and otherwise zeros."""
    table = np.asarray(table, "f4")[None]
    text = f"(float[1, 3, 64, 64] x) => (float{list(table.shape)} y) {{ {SEES_RED} "
    text += "y = Mul (seen, table) }"
    return with_metadata(graphs.save(path, text, table=table, **RED_WEIGHTS), **metadata)


def with_metadata(path, **metadata):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


def padded(*rows, count=300):
    return np.pad(rows, ((0, count - len(rows)), (0, 0)))


def of_ultralytics(task, **more):
    return {"task": task, "names": NAMES, "imgsz": [64, 64], "stride": 32, **more}


@pytest.fixture(scope="module")
def reds(tmp_path_factory):
    """Photos of which only a few hold the object."""
    folder = tmp_path_factory.mktemp("reds")
    for number in range(12):
        photo = Image.new("RGB", (64, 48), (number, 99, 99))
        photo.paste("red", (0, 0, 20 + number, 20 * (number in (3, 7))))
        photo.save(folder / f"{number}.png")
    return folder


def assert_finds_the_dog(model, box=(160, 80, 480, 240)):
    [found] = model.predict(RED)
    assert (found.index, found.score, *found.box) == pytest.approx((1, 0.9, *box), 1e-4)
    return found


@pytest.mark.parametrize("rows", [300, 4])
def test_a_graph_that_suppresses_is_read_from_the_photos_in_which_it_finds_something(
    rows, reds, tmp_path
):
    source = only_for_red(tmp_path / "m.onnx", padded(DOG, count=rows))
    model = float_model(source, tmp_path, preprocess="unit", verify_data=reds)
    assert_finds_the_dog(model)
    assert model.predict(Image.new("RGB", (64, 64))) == []


def test_so_is_one_that_gives_only_the_rows_that_it_found(reds, tmp_path):
    text = f"""(float[1, 3, 64, 64] x) => (float[1, N, 6] y) {{ {SEES_RED}
        kept = Unsqueeze (is_red, first)
        y = Compress <axis = 1> (table, kept)
    }}"""
    source = graphs.save(tmp_path / "m.onnx", text, table=[[DOG]], first=[0], **RED_WEIGHTS)
    assert_finds_the_dog(float_model(source, tmp_path, preprocess="unit", verify_data=reds))


def test_so_is_one_whose_other_output_is_never_empty(reds, tmp_path):
    text = f"""(float[1, 3, 64, 64] x) => (float[1, 300, 6] y, float[1, 3, 1, 1] mean) {{
        {SEES_RED}  y = Mul (seen, table)  mean = GlobalAveragePool (x)
    }}"""
    source = graphs.save(tmp_path / "m.onnx", text, table=padded(DOG)[None], **RED_WEIGHTS)
    assert_finds_the_dog(float_model(source, tmp_path, preprocess="unit", verify_data=reds))


def test_so_is_one_with_an_output_each_for_boxes_classes_and_scores(reds, tmp_path):
    text = f"""(float[1, 3, 64, 64] x) => (float[1, 9, 4] boxes, float[1, 9] labels,
        float[1, 9] scores) {{ {SEES_RED}
        boxes = Mul (seen, b)  labels = Mul (seen, l)  scores = Mul (seen, s)
    }}"""
    table = padded(DOG, count=9)[None]
    columns = {"b": table[..., :4], "s": table[..., 4], "l": table[..., 5]}
    source = graphs.save(tmp_path / "m.onnx", text, **columns, **RED_WEIGHTS)
    model = float_model(source, tmp_path, preprocess="unit", verify_data=reds)
    assert_finds_the_dog(model, (160, 120, 480, 200))


def test_zeros_decide_no_layout_and_pass_no_gate(tmp_path):
    source = only_for_red(tmp_path / "m.onnx", padded(DOG))
    flags = "convert", source, "--preprocess", "unit", "-o", tmp_path / "out", "--quant", "f32"
    error = cli_json(*flags, exit_code=2)["error"]
    assert "--boxes yolov10" in error and "--verify-data" in error
    error = cli_json(*flags, "--boxes", "yolov10", exit_code=3)["error"]
    assert "nothing to compare" in error and "photos" in error
    assert cli(*flags, "--boxes", "yolov10", "--keep").exit_code == 3
    assert_finds_the_dog(edgekit.load(tmp_path / "out"))


@pytest.mark.parametrize(
    ("table", "task"),
    [([1, 2, 3], "classification"), (np.ones((2, 8, 8)), "segmentation"), ([1, 2], "tensors")],
)
def test_constant_outputs_pass_the_gate_of_no_task(table, task, reds, tmp_path):
    source = only_for_red(tmp_path / "m.onnx", table)
    with pytest.raises(edgekit.VerificationError, match="photos"):
        float_model(source, tmp_path, preprocess="unit", task=task)
    float_model(source, tmp_path, preprocess="unit", task=task, verify_data=reds)


def test_the_gate_says_when_it_had_only_raw_outputs(reds, tmp_path):
    source = only_for_red(tmp_path / "m.onnx", padded([*DOG[:4], 0.1, 1]))
    flags = "--preprocess", "unit", "--verify-data", reds, "--quant", "f32", "-o", tmp_path / "out"
    assert "raw outputs" in " ".join(cli("convert", source, *flags).output.split())
    assert manifest(tmp_path / "out")["verification"]["status"] == "passed"


def centres(width):
    """The dog among RT-DETR's 300 rows of centres and sizes in shares, and ``width`` columns."""
    table = np.zeros((300, width))
    table[:, :4] = np.random.RandomState(0).uniform(0.1, 0.9, (300, 4))
    table[0, :4], table[1:, 4] = (0.5, 0.5, 0.5, 0.25), 0.01
    table[0, 4:6] = (0.9, 1) if width == 6 else (0, 0.9)
    return table


EXPORTS = {
    "yolo11": padded([32, 32, 32, 16, 0, 0.9, 0], count=84).T,
    "nms": padded(DOG),
    "rt-detr": centres(6),
    "older rt-detr": centres(7),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_of_ultralytics_needs_no_flags(export, reds, tmp_path):
    source = only_for_red(tmp_path / "m.onnx", EXPORTS[export], **of_ultralytics("detect"))
    model = float_model(source, tmp_path, verify_data=reds)
    assert model.labels == list(NAMES.values())
    # RT-DETR sees the photo stretched.
    box = (160, 120, 480, 200) if "rt-detr" in export else (160, 80, 480, 240)
    assert assert_finds_the_dog(model, box).label == "dog"
    assert cli_json("eval", tmp_path / "f32", "--data", reds)["relative_error"] == 0


def test_centres_in_six_columns_are_told_from_corners_without_metadata(reds, tmp_path):
    source = only_for_red(tmp_path / "m.onnx", centres(6))
    model = float_model(source, tmp_path, preprocess="unit", verify_data=reds)
    assert_finds_the_dog(model, (160, 120, 480, 200))


def test_one_large_box_in_shares_could_be_corners_or_a_centre(reds, tmp_path):
    source = only_for_red(tmp_path / "m.onnx", padded([0.5, 0.5, 0.8, 0.6, 0.9, 1]))
    with pytest.raises(edgekit.InputError, match=r"yolov10.* or .*rt-detr"):
        float_model(source, tmp_path, preprocess="unit", verify_data=reds)


def test_a_detector_of_ultralytics_gets_its_size_and_its_unsmoothed_pixels(reds, tmp_path):
    source = only_for_red(tmp_path / "m.onnx", padded(DOG), **of_ultralytics("detect"))
    model = onnx.load(source)
    for size, name in zip(model.graph.input[0].type.tensor_type.shape.dim, "n hw", strict=True):
        size.dim_param = name.strip() or "channels"
    onnx.save(model, source)
    photo = drawing(0, 300)
    pixels = torchvision.transforms.functional.to_tensor(photo)[None]
    theirs = torch.nn.functional.interpolate(pixels, 64, mode="bilinear").numpy()
    ours = float_model(source, tmp_path, verify_data=reds).preprocess(photo)
    assert np.abs(ours - theirs).max() * 255 < 0.51


def test_a_classifier_of_ultralytics_crops_the_centre(tmp_path):
    text = """(float[1, 3, 64, 64] x) => (float[1, 3] y) {
        mean = GlobalAveragePool (x)  flat = Flatten (mean)  y = Softmax (flat)
    }"""
    source = with_metadata(graphs.save(tmp_path / "m.onnx", text), **of_ultralytics("classify"))
    steps, photo = torchvision.transforms, drawing(0, 200).crop((0, 0, 200, 99))
    pixels = steps.Compose([steps.Resize(64), steps.CenterCrop(64), steps.ToTensor()])(photo)
    scores = dict(zip(NAMES.values(), pixels.mean((1, 2)).softmax(0).tolist(), strict=True))
    found = float_model(source, tmp_path).predict(photo)
    assert {each.label: each.score for each in found} == pytest.approx(scores, 1e-5)


@pytest.mark.parametrize("task", ["obb", "pose", "segment", "a newer one"])
def test_the_other_tasks_of_ultralytics_are_never_read_as_plain_boxes(task, reds, tmp_path):
    table = padded([32, 32, 32, 16, 0, 0.9, 0, 0.95], count=84).T  # The last could be a class.
    source = only_for_red(tmp_path / "m.onnx", table, **of_ultralytics(task))
    options = {"preprocess": "unit", "verify_data": reds}
    assert type(float_model(source, tmp_path, **options)) is edgekit.TensorModel
    with pytest.raises(edgekit.InputError, match="no task for"):
        float_model(source, tmp_path, labels="a,b,c", **options)


def test_an_export_of_ultralytics_can_still_take_arrays(tmp_path):
    text = "(float[1, 3, 64, 64] x) => (float[1, 3, 1, 1] y) { y = GlobalAveragePool (x) }"
    source = with_metadata(graphs.save(tmp_path / "m.onnx", text), **of_ultralytics("classify"))
    float_model(source, tmp_path, task="tensors")
    assert manifest(tmp_path / "f32")["preprocess"] is None


def test_an_export_of_transformers_has_the_labels_and_scores_of_its_config(tmp_path):
    text = """(float[1, 3, 8, 8] pixel_values) => (float[1, 3] logits) {
        mean = GlobalAveragePool (pixel_values)  logits = Flatten (mean)
    }"""
    config = {"architectures": ["ViTForImageClassification"], "id2label": NAMES}
    config["problem_type"] = "multi_label_classification"
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = float_model(graphs.save(tmp_path / "m.onnx", text), tmp_path, preprocess="unit")
    best = model.predict(RED)[0]
    assert (best.label, best.score) == ("cat", pytest.approx(1 / (1 + np.exp(-1))))


VALUES = st.sampled_from(["", "[", "7", "[64, 64]", "[0]", "{1: 'a'}", "['a']", "detect", "None"])


@settings(max_examples=40)
@given(
    st.fixed_dictionaries({"names": VALUES, "imgsz": VALUES, "task": VALUES | st.just("detect")})
)
def test_any_other_metadata_is_read_or_is_an_input_error(tmp_path_factory, metadata):
    text = "(float[N, 3, H, W] x) => (float[N, 3, H, W] y) { y = Relu (x) }"
    path = graphs.save(tmp_path_factory.mktemp("metadata") / "m.onnx", text)
    with suppress(edgekit.InputError):
        source = open_graph_source(with_metadata(path, **metadata), ReadOptions())
        assert source.labels in (None, ["a"], ["64", "64"], ["0"])
