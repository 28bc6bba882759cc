"""``eval`` gives the right figure, or names what is wrong with the data.

All samples are model-written.
"""

import json

import numpy as np
import pytest
from PIL import Image

import edgekit
from edgekit_zoo.vision.drawings import drawing
from tests.support import graphs, upscalers
from tests.support.tools import cli_json

COLOURS = ["red", "lime", "blue"]
#: What the detectors find around a square of 8 pixels at (24, 24).
BOX = [17.6, 17.6, 20.8, 20.8]


def converted(source, name, **options):
    options = {"quant": "f32", "preprocess": "unit", **options}
    return edgekit.convert(source, output=source.parent / name, **options).bundle


def refusal(bundle, data):
    return cli_json("eval", bundle, "--data", data, exit_code=2)["error"]


def save(picture, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path)


@pytest.fixture(scope="module")
def detectors(tmp_path_factory):
    """One SSD with and without labels, and a YOLO without labels or a background."""
    folder = tmp_path_factory.mktemp("detectors")
    ssd, options = graphs.Detector.save(folder / "ssd.onnx"), {"preprocess": "symmetric"}
    text = """(float[1, 3, 64, 64] x) => (float[1, 7, 64] y) {
        cells = AveragePool <kernel_shape = [8, 8], strides = [8, 8]> (x)
        scores = Reshape (cells, shape)
        y = Concat <axis = 1> (places, scores)
    }"""
    places = np.hstack([graphs.Detector.cells[0] * 64 + 4, np.full((64, 2), 20.8)]).T[None]
    yolo = graphs.save(folder / "yolo.onnx", text, shape=[1, 3, 64], places=places)
    return {
        "named": converted(ssd, "named", boxes="ssd", labels=COLOURS, **options),
        "ssd": converted(ssd, "ssd", boxes="ssd", **options),
        "yolo": converted(yolo, "yolo", boxes="yolov8"),
    }


def coco(folder, *, box=BOX, used=(1, 2, 3), unused=(), stored="", listed="", sizes=True):
    """Writes three pictures with a square each, and the file of their boxes."""
    content = {"images": [], "annotations": [], "categories": []}
    for number, (colour, category) in enumerate(zip(COLOURS, used, strict=True)):
        (picture := Image.new("RGB", (64, 64))).paste(colour, (24, 24, 32, 32))
        save(picture, folder / f"{stored}{colour}.png")
        size = {"width": 64, "height": 64} if sizes else {}
        content["images"].append({"id": number, "file_name": f"{listed}{colour}.png", **size})
        content["annotations"].append({"image_id": number, "category_id": category, "bbox": box})
        content["categories"].append({"id": category, "name": colour})
    content["categories"] += [{"id": number, "name": f"other {number}"} for number in unused]
    (folder / "boxes.json").write_text(json.dumps(content))
    return folder / "boxes.json"


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("yolo", {"unused": [0]}),
        ("yolo", {"used": [0, 1, 2], "unused": [3, 4]}),
        ("yolo", {"used": [5, 7, 90]}),
        ("ssd", {"unused": [0]}),
        ("ssd", {"used": [0, 1, 2]}),
        ("named", {"stored": "images/val/", "listed": "val/"}),
        ("named", {"stored": "val/", "listed": "C:\\data\\Val\\"}),
        ("named", {"stored": "cafe\u0301/", "listed": "caf\u00e9/"}),
        ("named", {"listed": "../val/", "sizes": False}),
    ],
    ids=str,
)
def test_a_detector_gets_the_right_figure(detectors, model, options, tmp_path):
    assert cli_json("eval", detectors[model], "--data", coco(tmp_path, **options))["map_50"] > 0.99


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("named", {"stored": "train/", "listed": "val/"}, "lists val/red.png, which"),
        ("named", {"box": [17.6, 17.6, 38.4, 38.4]}, "two corners"),
        ("named", {"box": [40, 40, 60, 60], "sizes": False}, "two corners"),
        ("named", {"box": [0.275, 0.275, 0.325, 0.325]}, "shares"),
        ("named", {"box": [27.5, 27.5, 32.5, 32.5]}, "percent"),
        ("named", {"box": [28, 28, 20.8, 20.8]}, "a centre"),
        ("named", {"box": [38, 38, -20, -20]}, "negative"),
        ("named", {"box": [176, 176, 20, 20], "sizes": False}, "outside their pictures"),
        ("named", {"unused": [1]}, "same number"),
        ("yolo", {"unused": [4, 5]}, "--labels"),
        ("yolo", {"used": [2, 3, 1]}, "other classes"),
    ],
    ids=str,
)
def test_a_file_of_boxes_that_means_something_else(detectors, model, options, cause, tmp_path):
    assert cause in refusal(detectors[model], coco(tmp_path, **options))


def test_a_detector_that_misses_gets_its_low_figure(detectors, tmp_path):
    data = coco(tmp_path, box=[1, 2, 9, 9])
    assert cli_json("eval", detectors["named"], "--data", data)["map"] == 0


def classifier_of(folder, count):
    """Makes a classifier whose class is the number of the grey level, in steps of 20."""
    text = f"""(float[1, 1, 8, 8] x) => (float[1, {count}] y) {{
        mean = GlobalAveragePool (x)
        flat = Flatten (mean)
        off = Sub (flat, levels)
        far = Abs (off)
        y = Mul (far, gain)
    }}"""
    source = graphs.save(folder / "c.onnx", text, levels=np.arange(count) * 20 / 255, gain=-99.0)
    return converted(source, "classifier")


def class_folders(folder, classes):
    for name, index in classes.items():
        save(Image.new("L", (8, 8), 20 * index), folder / f"{name}/a.png")
    return folder


def test_classes_that_are_numbered_another_way(tmp_path):
    model, as_text = classifier_of(tmp_path, 12), sorted(map(str, range(12)))
    for cause, classes in {
        "count from 1": {n + 1: n for n in range(4)},
        "a first class": {n: n + 1 for n in range(4)},
        "sorted as text": {name: index for index, name in enumerate(as_text)},
    }.items():
        assert cause in refusal(model, class_folders(tmp_path / cause, classes))
    poor = class_folders(tmp_path / "poor", {0: 0, 1: 0, 2: 1, 3: 2})
    assert cli_json("eval", model, "--data", poor)["accuracy"] == 0.25


def test_a_table_finds_a_file_whose_accent_is_spelled_another_way(tmp_path):
    data = class_folders(tmp_path / "data", {"cafe\u0301": 1})
    (data / "labels.csv").write_text("file,label\ncaf\u00e9/a.png,1", "utf-8")
    assert cli_json("eval", classifier_of(tmp_path, 2), "--data", data)["accuracy"] == 1


def test_train_and_val_are_not_two_classes(tmp_path):
    data = class_folders(tmp_path / "data", {"train/a": 0, "train/b": 1, "val/a": 0, "val/b": 1})
    assert "parts of a data set" in refusal(classifier_of(tmp_path, 2), data)


@pytest.fixture(scope="module")
def segmenters(tmp_path_factory):
    """By the number of classes, which are the strongest of that many channels."""
    folder = tmp_path_factory.mktemp("segmenters")
    text = "(float[1, 3, 32, 32] x) => (float[1, N, 32, 32] y) { y = Conv (x, w) }"
    weights = {n: np.eye(n, 3).reshape(n, 3, 1, 1) for n in (2, 3, 4)}
    sources = {n: graphs.save(folder / f"{n}.onnx", text, w=w) for n, w in weights.items()}
    return {n: converted(source, str(n), task="segmentation") for n, source in sources.items()}


HALVES = np.repeat(np.array([0, 1], np.uint8), 16)[None].repeat(32, axis=0)


def photo_of(classes):
    return np.eye(3, dtype=np.uint8)[classes] * 200


@pytest.mark.parametrize("layout", ["{part}/{kind}/a.png", "{kind}/{part}/a.png"])
def test_each_part_of_a_set_has_its_own_masks(segmenters, layout, tmp_path):
    for part, classes in {"train": HALVES, "val": 2 * HALVES.T}.items():
        save(photo_of(classes), tmp_path / layout.format(part=part, kind="images"))
        save(classes, tmp_path / layout.format(part=part, kind="masks"))
    result = cli_json("eval", segmenters[3], "--data", tmp_path)
    assert (result["samples"], result["accuracy"]) == (2, 1)


@pytest.mark.parametrize(("count", "palette"), [(2, [255, 0]), (3, [1, 0])])
def test_a_grey_mask_keeps_its_values_through_a_palette(segmenters, count, palette, tmp_path):
    save(photo_of(HALVES), tmp_path / "a.png")
    (mask := Image.fromarray(1 - HALVES)).putpalette(np.repeat(palette, 3).tolist())
    save(mask, tmp_path / "masks/a.png")
    assert cli_json("eval", segmenters[count], "--data", tmp_path)["accuracy"] == 1


def test_white_may_be_the_colour_of_one_class_among_many(segmenters, tmp_path):
    save(photo_of(HALVES), tmp_path / "a.png")
    (mask := Image.fromarray(HALVES)).putpalette([0, 0, 0, 255, 255, 255])
    save(mask, tmp_path / "masks/a.png")
    assert cli_json("eval", segmenters[3], "--data", tmp_path)["mean_iou"] == 1


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"train/a.png": photo_of(HALVES), "val/masks/a.png": HALVES}, "in another folder"),
        ({"a.png": photo_of(HALVES), "b/a.png": photo_of(HALVES), "masks/a.png": HALVES}, "or of"),
        ({"a.png": photo_of(HALVES), "masks/a.png": 255 * HALVES}, "black and white"),
        ({"a.png": photo_of(HALVES), "masks/a.jpg": HALVES}, "JPEG"),
        ({"a.png": photo_of(HALVES), "masks/a.tif": HALVES.astype("f4") / 2}, "the value 0.5"),
        ({"a.png": photo_of(HALVES), "masks/a.png": HALVES + 1}, "count from 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_masks_that_mean_something_else(segmenters, files, cause, tmp_path):
    for name, pixels in files.items():
        save(pixels, tmp_path / name)
    assert cause in refusal(segmenters[4], tmp_path)


def test_targets_are_not_scored_as_photos(tmp_path):
    model, large = converted(upscalers.save(tmp_path / "m.onnx"), "b"), drawing(0, 64)
    for name in ("named", "unnamed"):
        save(large.reduce(2), tmp_path / name / "small/set/a.png")
    save(large, tmp_path / "named/targets/set/a.png")
    save(large, tmp_path / "unnamed/HR/a.png")
    assert cli_json("eval", model, "--data", tmp_path / "named")["samples"] == 1
    assert "a folder named targets" in refusal(model, tmp_path / "unnamed")
