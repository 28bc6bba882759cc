"""A vision bundle gives what its source's own library gives, from a photo of any proportions."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import save_file

import edgekit
from edgekit.binding import vision
from edgekit.vision import preprocess
from edgekit_zoo.vision.drawings import drawing
from edgekit_zoo.vision.preprocessing import read_preprocess
from tests.support import graphs
from tests.support.tiny_detectors import tiny_detector
from tests.support.tools import cli_json, float_model, manifest

PHOTO = drawing(3, 300)


def crop(width, height):
    return PHOTO.crop((0, 0, width, height))


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detr")
    torch.manual_seed(0)
    network = transformers.AutoModelForObjectDetection.from_config(tiny_detector("Detr")).eval()
    processor = transformers.DetrImageProcessorPil(size={"shortest_edge": 96, "longest_edge": 160})
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder, network, processor


@pytest.mark.slow
def test_detr_finds_the_boxes_of_transformers_in_photos_of_any_proportions(detr, tmp_path):
    folder, network, processor = detr
    model = float_model(folder, tmp_path)
    for photo in (crop(75, 300), crop(300, 225), crop(300, 150), crop(300, 75), crop(50, 50)):
        with torch.no_grad():
            outputs = network(**processor(photo, return_tensors="pt"))
        [found] = processor.post_process_object_detection(outputs, 0, [photo.size[::-1]])
        order, ours = found["scores"].argsort(descending=True), model.predict(photo, min_score=0)
        corners = torchvision.ops.clip_boxes_to_image(found["boxes"], photo.size[::-1])
        assert [each.score for each in ours] == pytest.approx(found["scores"][order], abs=1e-3)
        assert np.abs([each.box for each in ours] - corners[order].numpy()).max() < 0.1
    described = manifest(tmp_path / "f32")
    assert "proportional" in described["requires"]
    assert described["verification"]["library_check"]["library"].startswith("transformers")


@pytest.mark.slow
def test_the_gate_sees_a_mistake_in_decoding_that_the_bundle_shares(detr, tmp_path, monkeypatch):
    monkeypatch.setattr(vision, "_dumped", lambda record: record.model_dump() | {"form": "xyxy"})
    with pytest.raises(edgekit.VerificationError, match=r"transformers \S+ finds other boxes"):
        float_model(detr[0], tmp_path)


def test_a_bundle_of_one_size_is_refused_until_the_size_is_stated(detr, photos, tmp_path):
    (weights := tmp_path / "w.pth").touch()  # The refusal comes before any weights are read.
    segmenter = weights, "--arch", "torchvision/lraspp_mobilenet_v3_large"
    for command, size in (
        (("convert", detr[0], "--target", "litert"), "96x128"),
        (("convert", *segmenter, "--target", "litert"), "520x693"),
        (("split", detr[0], "--calibration", photos), "96x128"),
    ):
        error = cli_json(*command, "-o", tmp_path / "out", exit_code=2)["error"]
        assert "proportions" in error and f"size={size}" in error


@pytest.fixture(scope="module")
def timm_folder(tmp_path_factory):
    """A folder whose arguments overrule the size in ``pretrained_cfg``, which is its base's."""
    folder = tmp_path_factory.mktemp("timm")
    torch.manual_seed(0)
    arguments = {"img_size": 32, "depth": 1}
    network = timm.create_model("test_vit", num_classes=3, **arguments).eval()
    own = {"input_size": [3, 160, 160], "fixed_input_size": True, "crop_pct": 0.95}
    config = {"architecture": "test_vit", "num_classes": 3, "model_args": arguments}
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": own}))
    save_file(network.state_dict(), folder / "model.safetensors")
    return folder


def test_a_timm_folder_is_resolved_as_timm_resolves_it(timm_folder, tmp_path):
    network = timm.create_model(f"local-dir:{timm_folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad():
        scores = network(transform(crop(300, 99))[None])[0].softmax(0).sort(descending=True)
    found = float_model(timm_folder, tmp_path).predict(crop(300, 99))
    assert [each.score for each in found] == pytest.approx(scores.values, abs=1e-5)


def test_the_gate_sees_a_mistake_in_preparing_that_the_bundle_shares(
    timm_folder, tmp_path, monkeypatch
):
    folder, real = shutil.copytree(timm_folder, tmp_path / "source"), vision.picture_of
    config = json.loads((folder / "config.json").read_text())
    config["pretrained_cfg"]["input_size"] = [3, 32, 32]
    (folder / "config.json").write_text(json.dumps(config))

    def upside_down(frame):
        (picture := real(frame)).rotation = 180
        return picture

    monkeypatch.setattr(vision, "picture_of", upside_down)
    with pytest.raises(edgekit.VerificationError, match=r"timm \S+ prepares a photo"):
        float_model(folder, tmp_path)


def processor_file(folder, kind, **settings):
    path = folder / "preprocessor_config.json"
    path.write_text(json.dumps({"image_processor_type": f"{kind}ImageProcessor", **settings}))
    return path


def pixels_by(path, photo):
    return preprocess.preprocess(photo, read_preprocess(str(path)).settled())


def pixels_of_transformers(path, kind, photo):
    processor = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(path.parent)
    return np.asarray(processor(photo).pixel_values[0])[None]


KINDS = ["Beit", "Bit", "CLIP", "ConditionalDetr", "ConvNext", "DeformableDetr", "DeiT", "Detr"]
KINDS += ["DPT", "EfficientNet", "Levit", "MobileNetV1", "MobileNetV2", "MobileViT", "PoolFormer"]
KINDS += ["Pvt", "RTDetr", "Segformer", "Siglip", "ViT", "Yolos"]


@pytest.mark.parametrize("kind", KINDS)
def test_what_a_processors_file_leaves_out_is_what_transformers_fills_in(kind, tmp_path):
    read, size = 0, [288, 96] if kind == "RTDetr" else 288  # RT-DETR takes no shorter side alone.
    for settings in (
        {},
        {"size": size},
        {"size": size, "crop_size": 48},
        {"do_center_crop": False},
    ):
        path = processor_file(tmp_path, kind, **settings)
        with suppress(edgekit.InputError):  # Such as a crop that needs padding.
            ours = pixels_by(path, crop(120, 50))
            theirs = pixels_of_transformers(path, kind, crop(120, 50))
            np.testing.assert_allclose(ours, theirs, atol=1e-4, err_msg=str(settings))
            read += 1
    assert read >= 2


@pytest.mark.parametrize("kind", ["Detr", "Yolos"])
@given(size=st.tuples(st.integers(40, 160), st.integers(40, 160)), longest=st.integers(64, 140))
def test_sides_are_rounded_as_transformers_rounds_them(kind, tmp_path_factory, size, longest):
    path = processor_file(tmp_path_factory.mktemp("sides"), kind, size=64, max_size=longest)
    photo = Image.new("RGB", size)
    assert pixels_by(path, photo).shape == pixels_of_transformers(path, kind, photo).shape


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("Donut", {"size": 64, "image_mean": 0.5, "image_std": 0.5}, "Donut"),
        ("DPT", {"keep_aspect_ratio": True}, "keep_aspect_ratio"),
        ("ViT", {"do_resize": False}, "do_resize"),
        ("RTDetr", {"size": {"max_height": 64, "max_width": 64}}, "size"),
        ("Detr", {"pad_size": {"height": 64, "width": 64}}, "pad_size"),
    ],
)
def test_a_step_that_edgekit_lacks_is_refused_by_name(kind, settings, cause, tmp_path):
    path = processor_file(tmp_path, kind, **settings)
    with pytest.raises(edgekit.InputError, match=cause):
        float_model(graphs.colours(tmp_path / "m.onnx"), tmp_path, preprocess=path)


VALUES = st.sampled_from([None, 0, 3, 64, "a", [9], [9, 9], {}, {"height": 9}, {"width": "a"}, 0.5])
KEYS = ["size", "crop_size", "max_size", "crop_pct", "resample", "image_std", "do_center_crop"]


@given(st.sampled_from(KINDS), st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3))
def test_any_other_processors_file_is_an_input_error(tmp_path_factory, kind, settings):
    path = processor_file(tmp_path_factory.mktemp("any"), kind, **settings)
    with suppress(edgekit.InputError):
        assert read_preprocess(str(path)).settled()


def test_an_onnx_file_keeps_proportions_if_its_processor_does(photos, tmp_path):
    path = processor_file(tmp_path, "Detr", size=32, max_size=48)
    text = "(float[N, 3, H, W] x) => (float[N, 4, H, W] y) { y = Conv (x, w) }"
    source = graphs.save(tmp_path / "m.onnx", text, w=graphs.normal(4, 3, 1, 1))
    made = edgekit.convert(source, output=tmp_path / "int8", preprocess=path, calibration=photos)
    model, photo = edgekit.load(made), crop(200, 100)
    pixels = pixels_of_transformers(path, "Detr", photo)
    np.testing.assert_allclose(model.preprocess(photo), pixels, atol=1e-5)
    theirs = Image.fromarray(graphs.run(source, x=pixels)[0][0].argmax(0).astype(np.uint8))
    assert (model.predict(photo).mask == theirs.resize(photo.size, 0)).mean() > 0.9
    assert cli_json("eval", made.bundle, "--data", photos)["top1_agreement"] > 0.9
    with pytest.raises(edgekit.InputError, match="size=32x32"):
        float_model(graphs.colours(tmp_path / "fixed.onnx"), tmp_path, preprocess=path)
