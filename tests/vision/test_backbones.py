"""Backbones of transformers convert by name, and their features are judged by their cosine."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import edgekit
from edgekit_converters.tasks.bars import BARS
from edgekit_converters.tasks.scoring.distance import FeatureDistance
from edgekit_zoo.vision.drawings import drawing
from tests.support import graphs, tiny
from tests.support.tools import cli, cli_json, float_model, manifest

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}


def saved(network, folder):
    """Returns a function that gives the library's outputs for a picture."""
    sides = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
    processor = transformers.BitImageProcessorPil(**sides)
    for part in (processor, tiny.randomized(network).eval()):
        part.save_pretrained(folder)
    return torch.no_grad()(lambda picture: network(**processor(picture, return_tensors="pt")))


def cosine(ours, theirs):
    return float(torch.cosine_similarity(torch.tensor(ours).ravel(), theirs.ravel(), dim=0))


def test_dinov2_converts_by_name_and_is_judged_by_its_cosine(tmp_path):
    # As in the published model, the positions are stored for a larger picture than the crop.
    config = transformers.Dinov2Config(image_size=56, **SIZES)
    library = saved(transformers.Dinov2Model(config), source := tmp_path / "dino")
    made = edgekit.convert(source, output=tmp_path / "out", quant="w8")
    result = made.verification
    assert result.min_cosine == 0.99 < result.cosine < 1
    assert result.library_check.inputs and not result.library_check.fault
    assert f"{result.cosine:.5f} (at least 0.99000)" in cli("inspect", made.bundle).output

    (photos := tmp_path / "photos").mkdir()
    model, cosines = edgekit.load(made), []
    for seed in range(3):
        drawing(seed, 90).crop((0, 0, 90, 61)).save(path := photos / f"{seed}.png")
        with Image.open(path) as picture:
            ours, theirs = model.run(model.preprocess(path)), library(picture)
        assert list(ours) == ["pooler_output", "last_hidden_state"]
        cosines.append([cosine(ours[name], theirs[name]) for name in ours])
    scored = cli_json("eval", made.bundle, "--data", photos)
    assert 1 - scored["cosine"] == pytest.approx(1 - np.mean(cosines, axis=0).min(), rel=0.1)
    printed = cli_json("run", made.bundle, "--image", path)["outputs"]["pooler_output"]
    assert printed["values"] == ours["pooler_output"].tolist()

    with pytest.raises(edgekit.VerificationError, match=r"mean cosine to float.*`min_cosine=`"):
        edgekit.convert(source, output=tmp_path / "strict", quant="w8", min_cosine=1)


def test_a_backbone_that_was_saved_without_its_pooler_gets_no_random_one(tmp_path):
    config = transformers.ViTConfig(image_size=32, intermediate_size=32, **SIZES)
    library = saved(transformers.ViTModel(config, add_pooling_layer=False), tmp_path / "vit")
    model, picture = float_model(tmp_path / "vit", tmp_path), drawing(1, 50)
    [(name, ours)] = model.run(model.preprocess(picture)).items()
    assert graphs.relative_error(ours, library(picture)[name].numpy()) < 1e-3


def test_any_model_of_tensors_can_be_judged_by_its_cosine(tmp_path):
    source = graphs.mlp(tmp_path / "m.onnx")
    assert not manifest(edgekit.convert(source, output=tmp_path / "plain"))["features"]
    made = edgekit.convert(source, output=tmp_path / "out", min_cosine=0.995)
    assert made.verification.min_cosine == 0.995 < made.verification.cosine


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda truth: np.full_like(truth, 20), "relative error"),
        (lambda truth: -truth, "cosine"),
        (lambda truth: truth * np.nan, "not finite"),
    ],
    ids=["constant", "reversed", "nan"],
)
def test_damage_to_either_output_fails_the_gate(damage, fault):
    truths = [{"a": row, "b": row} for row in 20 + graphs.normal(8, 64)]
    damaged = [truth | {"b": damage(truth["b"])} for truth in truths]
    figures = FeatureDistance().add_all(damaged, truths).figures
    assert fault in " ".join(BARS["features"]["w8a8"].faults(figures))
