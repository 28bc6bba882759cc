"""``run``, ``predict``, ``eval`` and ``bench`` for classifiers and segmenters."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import edgekit
from tests.support import graphs, shapes, tiny
from tests.support.tools import cli, cli_json, manifest

SEEDS = range(700, 712)


def test_run_and_predict_give_pytorchs_scores(network, float_classifier, photos):
    found = cli_json("run", float_classifier, "--image", photos / "2.png", "--top-k", 3)
    with torch.no_grad():
        scores, order = network(shapes.batch([2]))[0].softmax(0).topk(3)
    assert [p["index"] for p in found["predictions"]] == order.tolist()
    assert [p["score"] for p in found["predictions"]] == pytest.approx(scores.tolist(), abs=1e-4)
    model = edgekit.load(float_classifier)
    for image in (photos / "2.png", shapes.picture(2), np.asarray(shapes.picture(2))):
        assert vars(model.predict(image)[0]) == pytest.approx(found["predictions"][0])
    assert "disc (2)" in cli("run", float_classifier, photos / "2.png").stdout
    assert "Classes" in cli("inspect", float_classifier, "--layers").stdout


@pytest.mark.parametrize(
    "arguments", [["run", "Hello"], ["run", "--max-tokens", 3], ["run"], ["chat"], ["simulate"]]
)
def test_what_is_for_text_is_refused(classifier, arguments):
    assert cli(arguments[0], classifier, *arguments[1:]).exit_code == 2


def test_scores_that_the_model_gives_are_kept(tmp_path):
    text = """(float[1, 8, 8, 3] x) => (float[1, 3] y) {
        mean = ReduceMean <axes = [1, 2], keepdims = 0> (x)
        y = Softmax (mean)
    }"""
    options = {"preprocess": "unit channels=bgr", "labels": "blue,green,red", "quant": "f32"}
    made = edgekit.convert(graphs.save(tmp_path / "m.onnx", text), output=tmp_path / "o", **options)
    best = edgekit.load(made).predict(Image.new("RGB", (20, 9), "red"))[0]
    assert (best.label, best.score) == ("red", pytest.approx(np.e / (np.e + 2)))


def test_eval_reads_class_folders_and_a_table_alike(classifier, tmp_path):
    by_folder = cli_json("eval", classifier, "--data", shapes.folder(tmp_path / "a", SEEDS, True))
    assert (by_folder["samples"], by_folder["accuracy"], by_folder["top1_agreement"]) == (12, 1, 1)
    assert 0 < by_folder["kl"] < 0.02

    flat = shapes.folder(tmp_path / "b", SEEDS)
    unlabelled = cli_json("eval", classifier, "--data", flat)
    assert "needs a labels.csv" in unlabelled["unmeasured"]["accuracy"]
    assert unlabelled["kl"] == pytest.approx(by_folder["kl"])
    rows = [f"{seed}.png,{seed % 4 if seed > 702 else 3}" for seed in SEEDS]
    (flat / "labels.csv").write_text("\n".join(["file,label", *rows]))
    assert cli_json("eval", classifier, "--data", flat)["accuracy"] == 0.75
    assert "75.0%" in cli("eval", classifier, "--data", flat).stdout


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("0.png,0\n1.png,1\n9.png,1", "line 4: 9.png is not a picture"),
        ("0.png,0", "does not list 1 of the pictures, such as 1.png"),
        ("0.png,0\n1.png,4", "line 3: the model has no class '4'"),
        ("0.png,Bar\n1.png,cat", "line 3: the model has no class 'cat'"),
        ("0.png,0\n1.png,1\n0.png,2", "already has another label"),
        ("0.png,0\n1.png,", "line 3: it has no label"),
    ],
)
def test_a_table_that_does_not_match_the_folder(classifier, tmp_path, rows, cause):
    (shapes.folder(tmp_path, range(2)) / "labels.csv").write_text(f"file,label\n{rows}")
    assert cause in cli_json("eval", classifier, "--data", tmp_path, exit_code=2)["error"]


def test_eval_without_the_source_says_why(float_classifier, classifier, photos, tmp_path):
    result = cli_json(
        "eval", float_classifier, "--data", shapes.folder(tmp_path / "d", SEEDS, True)
    )
    assert (result["accuracy"], result["kl"]) == (1, None)
    assert "It was a module" in result["unmeasured"]["kl"]
    other = graphs.save(
        tmp_path / "m.onnx",
        "(float[1, 3, 64, 64] image) => (float[1, 3, 64, 64] y) { y = Relu (image) }",
    )
    refused = cli_json("eval", classifier, "--data", photos, "--source", other, exit_code=2)
    assert "hash differs" in refused["error"]


def test_a_segmenter_writes_a_mask_and_an_overlay_and_is_scored(photos, tmp_path):
    options = {"preprocess": "unit crop_pct=0.5", "labels": "red,green,blue", "calibration": photos}
    made = edgekit.convert(graphs.colours(tmp_path / "m.onnx"), output=tmp_path / "o", **options)
    truth = np.zeros((64, 96), np.uint8)
    truth[:16], truth[16:, 72:] = 1, 2
    data = tmp_path / "data"
    (data / "masks").mkdir(parents=True)
    Image.fromarray(np.eye(3, dtype=np.uint8)[truth] * 150).save(data / "flag.png")

    found = cli_json("run", made.bundle, "--image", data / "flag.png", "-o", tmp_path)
    assert (np.asarray(Image.open(found["mask"])) == truth).all()
    shares = {p["label"]: p["score"] for p in found["predictions"]}
    assert shares == {"red": 9 / 16, "green": 1 / 4, "blue": 3 / 16}
    changed = np.asarray(Image.open(found["overlay"])) != np.asarray(Image.open(data / "flag.png"))
    assert (changed.any(axis=2) == (truth > 0)).all()

    truth[:8], truth[8:16] = 255, 0
    Image.fromarray(truth).save(data / "masks/flag.png")
    scored = cli_json("eval", made.bundle, "--data", data)
    assert scored["accuracy"] == scored["float_accuracy"] == pytest.approx(6 / 7)
    assert scored["mean_iou"] == pytest.approx((9 / 11 + 0 + 1) / 3)


def test_bench_times_inferences_of_a_bundle_that_is_right(classifier, tmp_path):
    result = cli_json("bench", classifier, "--repeats", 2, "--inferences", 5)
    percentiles = result["latency_percentiles_ms"]
    assert 0 < percentiles["p50"] <= percentiles["p90"] <= percentiles["p99"]
    assert [sample["inferences"] for sample in result["samples"]] == [5, 5]
    assert {key for key, value in result.items() if value is None} == set(result["unmeasured"])

    wrong, probe = shutil.copytree(classifier, tmp_path / "wrong"), manifest(classifier)["probe"]
    probe["expected"][0]["values"].reverse()
    tiny.edit_json(wrong / "edgekit.json", probe=probe)
    assert "wrong results" in cli_json("bench", wrong, exit_code=3)["error"]
