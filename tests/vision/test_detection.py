"""Detectors: their libraries' own boxes, each layout of an ONNX file, the gate, and mAP."""

import json
from contextlib import suppress

import numpy as np
import pytest
import torch
import torchvision
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import edgekit
from edgekit.bundle.folder import open_bundle
from edgekit.bundle.vision import Boxes, Classes, Column, Meaning, Preprocess
from edgekit.vision.boxes import boxes_in_input
from edgekit_converters.tasks.datasets.coco import parse_coco
from edgekit_converters.tasks.scoring.box_distance import BoxDistance
from edgekit_zoo.vision.drawings import drawing
from edgekit_zoo.vision.pytorch.libraries import architecture_named
from tests.support import graphs
from tests.support.tiny_detectors import tiny_detector
from tests.support.tools import cli, cli_json, float_model, manifest

PHOTO = drawing(3, 300).crop((0, 0, 300, 200))


def assert_same_boxes(ours, theirs, photo=PHOTO):
    best = theirs["scores"].argsort(descending=True)[:10]
    boxes = torchvision.ops.clip_boxes_to_image(theirs["boxes"][best], photo.size[::-1])
    assert len(best) > 2
    for box, label, score in zip(
        boxes, theirs["labels"][best], theirs["scores"][best], strict=True
    ):
        same = (d for d in ours if d.index == label and abs(d.score - score) < 1e-3)
        assert min(np.abs(d.box - box.numpy()).max() for d in same) < 0.1
    assert [d.score for d in ours] == sorted((d.score for d in ours), reverse=True)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["RTDetr", "Yolos"])
def test_the_detr_family_finds_the_boxes_of_transformers(family, tmp_path):
    torch.manual_seed(0)
    theirs = transformers.AutoModelForObjectDetection.from_config(tiny_detector(family)).eval()
    size = (
        {"height": 64, "width": 64}
        if family == "RTDetr"
        else {"shortest_edge": 64, "longest_edge": 99}
    )
    processor = getattr(transformers, f"{family}ImageProcessorPil")(size=size)
    theirs.save_pretrained(tmp_path / "source")
    processor.save_pretrained(tmp_path / "source")
    model = float_model(tmp_path / "source", tmp_path)
    with torch.no_grad():
        outputs = theirs(**processor(PHOTO, return_tensors="pt"))
    [found] = processor.post_process_object_detection(outputs, 0, [PHOTO.size[::-1]])
    assert_same_boxes(model.predict(PHOTO, min_score=0), found)


@pytest.mark.slow
def test_ssdlite_with_its_own_classes_finds_the_boxes_of_torchvision(tmp_path):
    torch.manual_seed(0)
    name = "ssdlite320_mobilenet_v3_large"
    theirs = torchvision.models.get_model(name, weights_backbone=None, num_classes=4)
    for norm in (m for m in theirs.modules() if isinstance(m, torch.nn.BatchNorm2d)):
        norm.momentum, norm.bias.data = 1, norm.weight.data.clone()
    with torch.no_grad():
        pictures = torch.tensor(np.stack([drawing(n, 320) for n in range(4)])).permute(0, 3, 1, 2)
        theirs.head(list(theirs.backbone(pictures / 127.5 - 1).values()))
        torch.save(theirs.state_dict(), tmp_path / "ssd.pth")
        model = float_model(
            tmp_path / "ssd.pth", tmp_path, arch=f"torchvision/{name}", labels="a,b,c"
        )
        # Three times the input's size, so that torchvision's scaling leaves nothing to round.
        photo = PHOTO.resize((960, 960), Image.Resampling.NEAREST)
        [found] = theirs.eval()([torchvision.transforms.functional.to_tensor(photo)])
    assert model.labels == ["background", "a", "b", "c"]
    assert_same_boxes(model.predict(photo, min_score=0.001), found, photo)


def test_mobiledet_has_the_size_of_the_paper_and_no_weights():
    network = architecture_named("mobiledet-edgetpu").build(None, (320, 320), [])
    # The paper says 4.20 million.
    assert 4.0e6 < sum(p.numel() for p in network.parameters()) < 4.4e6
    with pytest.raises(edgekit.InputError, match="random_weights"):
        edgekit.convert("mobiledet-edgetpu")


def always(path, **outputs):
    """A model for 64 x 64 pixels that gives these outputs, whatever it sees."""
    ports = ", ".join(f"float{list(np.shape(x))} {name}" for name, x in outputs.items())
    sums = "\n".join(f"{name} = Add (nothing, {name}_values)" for name in outputs)
    body = f"mean = ReduceMean <keepdims = 0> (x)\n nothing = Mul (mean, zero)\n {sums}"
    values = {f"{name}_values": np.asarray(x, "f4") for name, x in outputs.items()}
    return graphs.save(
        path, f"(float[1, 3, 64, 64] x) => ({ports}) {{ {body} }}", zero=0.0, **values
    )


def candidates(count):
    """A dog, the same dog less surely, a cat at its place, and many boxes of nothing."""
    corners = np.tile([40.0, 40, 50, 50], (count, 1))
    corners[:3] = [16, 24, 48, 40], [17, 24, 48, 40], [16, 24, 48, 40]
    scores = np.full((count, 2), 0.001)
    scores[[0, 1, 2], [1, 1, 0]] = 0.9, 0.8, 0.7
    centres = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    return corners, centres, scores


def outputs_of(layout):
    corners, centres, scores = candidates({"yolov5": 252, "yolov8": 84}.get(layout, 20))
    best, index, nothing = (
        scores.max(1)[:, None],
        scores.argmax(1)[:, None],
        1 - scores.sum(1)[:, None],
    )
    if layout in ("yolov10", "ssd-nms", "tf-ssd", "detr", "rt-detr"):
        best[1], scores[1], nothing[1] = 0.001, 0.001, 0.998  # These give no box twice.
    tables = {
        "yolov5": {"y": np.hstack([centres, best, scores / best])},
        "yolov8": {"y": np.hstack([centres, scores]).T},
        "yolov10": {"y": np.hstack([corners, best, index])},
        "ssd": {"scores": np.hstack([nothing, scores]), "boxes": corners / 64},
        "ssd-nms": {"bboxes": corners / 64, "labels": index[:, 0] + 1, "scores": best[:, 0]},
        "tf-ssd": {
            "detection_boxes": corners[:, [1, 0, 3, 2]] / 64,
            "detection_classes": index[:, 0] + 1,
            "detection_scores": best[:, 0],
            "num_detections": np.array(20),
        },
        "detr": {"logits": np.log(np.hstack([scores, nothing])), "pred_boxes": centres / 64},
        "rt-detr": {"logits": np.log(scores / (1 - scores)), "pred_boxes": centres / 64},
    }
    return {name: table[None] for name, table in tables[layout].items()}


@pytest.mark.parametrize("labels", [None, "cat,dog"])
@pytest.mark.parametrize(
    "layout", ["yolov5", "yolov8", "yolov10", "ssd", "ssd-nms", "tf-ssd", "detr", "rt-detr"]
)
def test_each_layout_is_recognised_and_gives_boxes_in_the_photos_pixels(layout, labels, tmp_path):
    source = always(tmp_path / "m.onnx", **outputs_of(layout))
    model = float_model(source, tmp_path, preprocess="unit", labels=labels)
    assert manifest(tmp_path / "f32")["boxes"]["layout"] == layout
    dog, cat = model.predict(photo := Image.new("RGB", (640, 320), "white"))
    # YOLO's letterbox has 16 rows of grey above the photo.
    box = (160, 80, 480, 240) if "yolo" in layout else (160, 120, 480, 200)
    assert (*dog.box, *cat.box, dog.score, cat.score) == pytest.approx((*box, *box, 0.9, 0.7), 1e-3)
    assert (dog.label, cat.label) == ("dog", "cat") if labels else dog.index == cat.index + 1
    assert round(255 * model.preprocess(photo)[0, 0, 15, 0]) == (114 if "yolo" in layout else 255)
    assert model.predict(photo, min_score=0.95) == []


def test_an_ambiguous_layout_is_refused_with_the_flag_that_states_it(tmp_path):
    _, centres, scores = candidates(84)
    source = always(tmp_path / "m.onnx", y=np.hstack([centres, scores])[None])
    flags = "convert", source, "--preprocess", "unit", "--quant", "f32", "-o", tmp_path / "out"
    assert "--boxes yolov8 or --boxes yolov5" in cli_json(*flags, exit_code=2)["error"]
    assert "not the outputs of ssd" in cli_json(*flags, "--boxes", "ssd", exit_code=2)["error"]
    assert "3 names" in cli_json(*flags, "--labels", "a,b,c", exit_code=2)["error"]
    for settling in (("--boxes", "YOLOv8"), ("--labels", "cat,dog")):
        cli_json(*flags, *settling)
        assert [found.index for found in edgekit.load(tmp_path / "out").predict(PHOTO)] == [1, 0]


@given(st.integers(0, 99), st.sampled_from([0.3, 0.45, 0.7]))
def test_suppression_keeps_what_torchvision_keeps(seed, max_iou):
    random = np.random.RandomState(seed)
    low = random.rand(60, 2)
    corners = np.hstack([low, low + 0.3 + random.rand(60, 2)])
    table = [np.float32(each) for each in (corners, random.rand(60), random.randint(3, size=60))]
    columns = {name: Column(output=n) for n, name in enumerate(["place", "scores", "index"])}
    meaning = Meaning(
        Preprocess(filter="box", mean=[0] * 3, std=[1] * 3, size=(1, 1), resize=(1, 1), fit="tile"),
        Classes(count=3, labels=None, scores="given", axis=1),
        Boxes(layout="ssd", form="xyxy", in_pixels=False, min_score=0, max_iou=max_iou, **columns),
    )
    kept = torchvision.ops.batched_nms(*map(torch.tensor, table), max_iou)
    assert boxes_in_input(table, meaning, 0).scores.tolist() == table[1][kept].tolist()


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    options = {
        "preprocess": "symmetric",
        "labels": list(graphs.Detector.labels),
        "quant": "f32",
        "boxes": "ssd",
    }
    return edgekit.convert(
        graphs.Detector.save(folder / "m.onnx"), output=folder / "b", **options
    ).bundle


def test_a_frames_boxes_are_those_of_the_upright_picture(detector):
    model, sideways = edgekit.load(detector), np.asarray(PHOTO.rotate(90, expand=True))
    found = model.predict(edgekit.Frame(sideways, *PHOTO.size[::-1], "rgb", 90), min_score=0.01)
    assert found and found == model.predict(PHOTO, min_score=0.01)


@pytest.mark.parametrize(
    ("change", "found", "confirmed"),
    [
        (lambda s, b: (s[:, ::-1], b[:, ::-1]), 1, 1),
        (lambda s, b: (s, b + 0.04), 0, 0),
        (lambda s, b: (s[..., [0, 2, 1, 3]], b), 0, 0),
        (lambda s, b: (np.roll(s, 32, axis=1) + s - s[:, :1], b), 1, 0.5),
    ],
    ids=["reordered", "moved", "relabelled", "invented"],
)
def test_the_gate_matches_boxes_and_not_rows(detector, change, found, confirmed):
    distance, scores = BoxDistance(open_bundle(detector).manifest.meaning), np.zeros((1, 64, 4))
    scores[..., 0], scores[0, 9, 1] = 9, 15
    boxes = graphs.Detector.anchors
    for _ in range(10):
        distance.add(dict(zip("sb", change(scores, boxes), strict=True)), {"s": scores, "b": boxes})
    assert (distance.figures["boxes_found"], distance.figures["boxes_confirmed"]) == (
        found,
        confirmed,
    )
    assert (distance.error < 1e-6) == (confirmed == 1)


def squares(folder):
    """Three pictures with a square each, whose boxes the detector finds but for the last."""
    images, annotations = [], []
    for number, name in enumerate(graphs.Detector.labels):
        pixels = np.zeros((64, 64, 3), np.uint8)
        pixels[24:32, 24:32, number] = 255
        Image.fromarray(pixels).save(folder / f"{name}.png")
        images.append({"id": 7 + number, "file_name": f"{name}.png", "width": 64, "height": 64})
        box = [17.6, 17.6, 20.8, 20.8] if number < 2 else [50, 50, 9, 9]
        annotations.append({"image_id": 7 + number, "category_id": 9 - number, "bbox": box})
    categories = [{"id": 9 - n, "name": x.title()} for n, x in enumerate(graphs.Detector.labels)]
    return {"images": images, "annotations": annotations, "categories": categories}


def test_eval_gives_cocos_map(detector, tmp_path):
    content = squares(tmp_path)
    assert "COCO" in cli_json("eval", detector, "--data", tmp_path)["unmeasured"]["map"]
    (tmp_path / "annotations").mkdir()
    (table := tmp_path / "annotations/boxes.json").write_text(json.dumps(content))
    for data in (tmp_path, table):
        result = cli_json("eval", detector, "--data", data)
        assert result["map_50"] == result["float_map_50"] == pytest.approx(2 / 3)
        assert 0.5 < result["map"] <= 2 / 3 + 1e-9
    content["categories"][0]["name"] = "pink"
    table.write_text(json.dumps(content))
    assert "'pink'" in cli_json("eval", detector, "--data", table, exit_code=2)["error"]


VALUES = st.sampled_from([0, 1, "a", None, [1, 2, 3, 4], [1], float("nan")])
ROWS = st.lists(
    st.fixed_dictionaries(
        dict.fromkeys(["id", "file_name", "name", "image_id", "category_id", "bbox"], VALUES)
    ),
    max_size=2,
)


@given(st.fixed_dictionaries(dict.fromkeys(["images", "annotations", "categories"], ROWS)))
def test_any_other_coco_file_is_an_input_error(content):
    with suppress(edgekit.InputError):
        assert parse_coco(
            json.dumps(content), "f", Classes(count=2, labels=None, scores="given", axis=2)
        )


def test_run_draws_the_boxes_and_says_when_there_are_none(detector, tmp_path):
    squares(tmp_path)
    result = cli_json("run", detector, "--image", tmp_path / "red.png", "-o", tmp_path / "out")
    [found] = result["predictions"]
    assert (found["label"], found["box"]) == ("red", pytest.approx([17.6, 17.6, 38.4, 38.4], abs=2))
    drawn = np.array(Image.open(result["boxes"]))
    assert drawn[33, round(found["box"][0])].any() and not drawn[33, 22].any()
    done = cli("run", detector, tmp_path / "red.png", "--min-score", 1, "-o", tmp_path / "one.jpg")
    assert "none" in done.stdout and Image.open(tmp_path / "one.jpg").format == "JPEG"
    assert cli("run", detector, tmp_path / "red.png", "-o", tmp_path / "red.png").exit_code == 2


def test_boxes_are_in_the_pixels_of_a_photo_that_is_decoded_smaller(detector, tmp_path):
    photo, exif = Image.new("RGB", (4096, 5120)), Image.Exif()
    photo.paste("red", (1536, 2560, 2048, 3200))
    exif[0x0112] = 6
    photo.save(tmp_path / "large.jpg", exif=exif)
    [found] = edgekit.load(detector).predict(tmp_path / "large.jpg")
    assert np.divide(found.box, (5120, 4096) * 2) == pytest.approx(
        [0.275] * 2 + [0.6] * 2, abs=0.03
    )
