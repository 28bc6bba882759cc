"""A bundle does what its source does."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import transformers

import edgekit
from edgekit.llm.session import Session
from edgekit_zoo.vision.drawings import drawing
from tests.support import graphs, tiny
from tests.support.tools import cli_json, manifest

A, B = graphs.normal(1, 8, seed=1), graphs.normal(1, 8, seed=2)


@pytest.fixture
def load(tmp_path):
    def load(source, **options):
        made = edgekit.convert(source, output=tmp_path / "made", **{"quant": "f32", **options})
        return edgekit.load(made)

    return load


class Difference(torch.nn.Module):
    def forward(self, a, scale=None, *, b):
        return a - 2 * b


class Minus(torch.nn.Module):
    def forward(self, a, b):
        return a - 2 * b


@pytest.mark.parametrize("module", [Minus(), Difference()])
def test_inputs_bind_by_name(load, module):
    assert np.allclose(load(module, shape="b=1,8 a=1,8").run({"a": A, "b": B})["output"], A - 2 * B)
    with pytest.raises(edgekit.InputError, match="no input 'c'"):
        load(module, shape="c=1,8 a=1,8")


@dataclass
class Found:
    boxes: torch.Tensor
    extras: dict


class Detector(torch.nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.wrap = wrap

    def forward(self, pixel_values):
        rows = pixel_values.mean(3)
        return self.wrap(rows * 2, rows[..., :4].sigmoid())


@pytest.mark.parametrize(
    ("wrap", "names"),
    [
        (lambda s, b: {"pred_boxes": b, "logits": s, "loss": None}, ["logits", "pred_boxes"]),
        (lambda s, b: Found(b, {"scores": [s]}), ["extras.scores.0", "boxes"]),
    ],
)
def test_every_output_is_kept_and_named(load, wrap, names):
    model = load(Detector(wrap), preprocess="unit size=8")
    outputs = model.run(pixels := model.preprocess(drawing(0)))
    assert sorted(outputs) == sorted(names)
    assert np.allclose(outputs[names[0]], 2 * pixels.mean(3), atol=1e-6)
    assert outputs[names[1]].shape == (1, 3, 4)


def test_a_fault_in_a_later_output_fails_the_gate(tmp_path):
    text = """(float[1, 16] x) => (float[1, 16] same, float[1, 8] boxes) {
        same = Relu (x)
        boxes = MatMul (x, w)
    }"""
    source = graphs.save(tmp_path / "m.onnx", text, w=graphs.normal(16, 8))
    with pytest.raises(edgekit.VerificationError):
        options = {"quant": "w8", "max_error": 1e-5, "max_wide_share": 0}
        edgekit.convert(source, output=tmp_path / "made", **options)


def test_the_size_comes_from_the_shape(load):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 6 * 10, 4))
    model = load(module, shape="1,3,6,10", preprocess="unit")
    assert model.preprocess(drawing(0)).shape == (1, 3, 6, 10) and len(model.labels) == 4
    with pytest.raises(edgekit.InputError, match="preprocess makes it"):
        load(module, shape="1,3,6,10", preprocess="unit size=8")


def graph(folder, body, output, side=32, **weights):
    text = f"(float[1, 3, {side}, {side}] x) => (float{list(output)} y) {{ {body} }}"
    return graphs.save(folder / "m.onnx", text, **weights)


CHANNELS_LAST = "c = Conv (x, w)\n y = Transpose <perm = [0, 2, 3, 1]> (c)"


def test_classes_lie_along_the_axis_that_is_not_the_pictures(load, tmp_path):
    source = graph(tmp_path, CHANNELS_LAST, [1, 32, 32, 3], w=8 * np.eye(3).reshape(3, 3, 1, 1))
    model = load(source, preprocess="unit", task="segmentation")
    assert model.predict(np.full((5, 5, 3), (0, 0, 255), np.uint8)).mask.tolist() == [[2] * 5] * 5

    source = graph(tmp_path, CHANNELS_LAST, [1, 32, 32, 32], w=graphs.normal(32, 3, 1, 1))
    with pytest.raises(edgekit.InputError, match="`class_axis=1` or `class_axis=3`"):
        load(source, preprocess="unit")
    load(source, preprocess="unit", class_axis=3)
    assert manifest(tmp_path / "made")["classes"]["axis"] == 3


@pytest.mark.parametrize(
    ("body", "channels"),
    [("y = Conv (x, w)", 3), ("c = Conv (x, w)\n y = Sigmoid (c)", 3), ("y = Conv (x, w)", 1)],
)
def test_what_may_be_a_picture_is_not_taken_for_classes(load, tmp_path, body, channels):
    source = graph(tmp_path, body, [1, channels, 32, 32], w=np.ones((channels, 3, 1, 1)))
    with pytest.raises(edgekit.InputError, match='`task="tensors"` or `task="segmentation"`'):
        load(source, preprocess="unit")
    assert type(load(source, preprocess="unit", task="tensors")) is edgekit.TensorModel


POOLED = "p = GlobalAveragePool (x)\n f = Flatten (p)\n l = MatMul (f, w)\n"


@pytest.mark.parametrize(
    ("ending", "scores"),
    [
        ("e = Exp (l)\n s = ReduceSum (e)\n y = Div (e, s)", "given"),
        ("s = Softmax (l)\n y = Clip (s, zero, one)", "given"),
        ("y = HardSigmoid (l)", "given"),
        ("y = LogSoftmax (l)", "softmax"),
        ("s = Mul (l, small)\n y = Add (s, half)", "softmax"),
    ],
)
def test_the_outputs_tell_whether_they_are_probabilities(load, tmp_path, ending, scores):
    weights = {"w": graphs.normal(3, 4), "zero": 0.0, "one": 1.0, "small": 0.1, "half": 0.5}
    load(graph(tmp_path, POOLED + ending, [1, 4], **weights), preprocess="unit")
    assert manifest(tmp_path / "made")["classes"]["scores"] == scores


@pytest.mark.parametrize("outside", ["float16", "float"])
def test_a_float16_classifier_is_a_classifier(load, tmp_path, outside):
    text = f"""({outside}[1, 3, 8, 8] x) => (float16[1, 3] y) {{
        h = Cast <to = 10> (x)
        p = GlobalAveragePool (h)
        f = Flatten (p)
        eye = ConstantOfShape <value = float16[1] {{15360}}> (shape)
        y = Mul (f, eye)
    }}"""
    source = graphs.save(tmp_path / "m.onnx", text, shape=[1, 3])
    model = load(source, preprocess="unit", labels="red,green,blue")
    assert model.predict(np.full((5, 5, 3), (0, 255, 0), np.uint8))[0].label == "green"


def nested(folder, processor):
    (folder / "processor_config.json").write_text(
        json.dumps({"image_processor": processor.to_dict()})
    )


def alone(folder, processor):
    processor.save_pretrained(folder)


SQUARE, SHORT_SIDE = {"height": 16, "width": 16}, {"shortest_edge": 16}


@pytest.mark.parametrize(
    ("save", "kind", "options"),
    [
        (nested, "ViT", {"size": SQUARE}),
        (
            alone,
            "EfficientNet",
            {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5},
        ),
        (alone, "Levit", {"size": SHORT_SIDE, "crop_size": SQUARE}),
    ],
)
def test_preprocessing_is_read_where_its_library_reads_it(load, tmp_path, save, kind, options):
    sizes = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1], "num_labels": 3}
    config = transformers.ResNetConfig(**sizes)
    transformers.ResNetForImageClassification(config).save_pretrained(source := tmp_path / "source")
    save(source, processor := getattr(transformers, f"{kind}ImageProcessorPil")(**options))
    theirs = np.array(processor(picture := drawing(3).crop((0, 0, 200, 150))).pixel_values)
    assert np.abs(load(source).preprocess(picture) - theirs).max() < 1e-4


def test_a_librarys_file_serves_as_preprocess(load, tmp_path):
    source = graph(tmp_path, POOLED + "y = Identity (l)", [1, 4], w=graphs.normal(3, 4))
    timms = {"architecture": "resnet18", "input_size": [3, 32, 32], "mean": [0.25] * 3}
    theirs = transformers.ViTImageProcessorPil(
        size={"height": 32, "width": 32}, image_mean=[0.25] * 3
    )
    for content in (timms, {"image_processor": theirs.to_dict()}):
        (path := tmp_path / "config.json").write_text(json.dumps(content))
        load(source, preprocess=path)
        assert manifest(tmp_path / "made")["preprocess"]["mean"] == [0.25] * 3


@pytest.mark.parametrize("faulty_sizes", [range(32, 64), [3]])
def test_a_kernel_that_is_wrong_for_some_chunks_fails_the_gate(
    checkpoint, tmp_path, monkeypatch, faulty_sizes
):
    scored = Session.scored

    def slightly_wrong(self, request, rows, **work):
        logits = scored(self, request, rows, **work)
        logits[:, ::2] += 0.02 if len(request["ids"]) in faulty_sizes else 0
        return logits

    monkeypatch.setattr(Session, "scored", slightly_wrong)
    failure = cli_json("convert", checkpoint, "--quant", "f32", "-o", tmp_path / "b", exit_code=3)
    assert f"chunks of {faulty_sizes[0]} tokens" in failure["error"]
    assert failure["verification"]["kl"] < failure["verification"]["max_kl"]


def test_the_end_of_a_turn_is_a_stop_id_though_no_config_names_it(tmp_path):
    source = tiny.save(tmp_path / "source", eos_token_id=0)
    tiny.edit_json(source / "tokenizer_config.json", eos_token="<pad>")
    edgekit.convert(source, output=tmp_path / "made", quant="f32")
    assert manifest(tmp_path / "made")["text"]["stop_ids"] == [0, 2]
