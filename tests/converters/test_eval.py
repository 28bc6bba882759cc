import shutil

import numpy as np
import pytest
import torch

import edgekit
from edgekit_converters.models.formats import WeightGrid
from edgekit_converters.quantizers.blocks import round_to_nearest
from edgekit_converters.schemes.decoder import SCHEMES
from edgekit_converters.targets import cpu
from tests.support import tiny
from tests.support.tools import cli, cli_json, kl


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(tiny.TEXT[:2000], encoding="utf-8")
    return tmp_path / "text.txt"


def test_the_figures_match_an_independent_sum(checkpoint, bundle, text):
    ids, model = tiny.tokenizer().encode(tiny.TEXT[:2000]), edgekit.load(bundle)
    windows = [[1, *ids[start + 1 : start + 64]] for start in (0, 64, 128)]
    ours = np.concatenate([model.logits(window)[32:63] for window in windows])
    truth = np.concatenate([tiny.logits(checkpoint, window)[32:63] for window in windows])
    following = torch.tensor([token for window in windows for token in window[33:]])

    def perplexity(logits):
        return float(torch.nn.functional.cross_entropy(torch.tensor(logits), following).exp())

    result = cli_json("eval", bundle, "--data", text, "--windows", 3, "--window-tokens", 64)
    assert result["tokens"] == 93
    assert result["perplexity"] == pytest.approx(perplexity(ours), rel=1e-4)
    assert result["float_perplexity"] == pytest.approx(perplexity(truth), rel=1e-4)
    assert result["kl"] == pytest.approx(kl(truth, ours), rel=0.01)
    assert result["top1_agreement"] == (ours.argmax(1) == truth.argmax(1)).mean()


def test_without_the_source_kl_is_null_with_a_reason(checkpoint, text, tmp_path):
    source = tiny.copy_of(checkpoint, tmp_path)
    made = edgekit.convert(source, output=tmp_path / "out").bundle
    shutil.rmtree(source)
    alone = cli_json("eval", made, "--data", text)
    assert (alone["kl"], alone["top1_agreement"]) == (None, None)
    assert "--source" in alone["unmeasured"]["kl"]
    assert "--source" in cli("eval", made, "--data", text).stdout
    compared = cli_json("eval", made, "--data", text, "--source", checkpoint)
    assert (compared["perplexity"], compared["unmeasured"]) == (alone["perplexity"], {})


def test_another_source_is_refused(bundle, text, tmp_path):
    other = tiny.save(tmp_path / "other", rms_norm_eps=0.1)
    refused = cli_json("eval", bundle, "--data", text, "--source", other, exit_code=2)
    assert "its hash differs" in refused["error"]


@pytest.mark.parametrize("target", ["cpu", "onnx"])
def test_diff_finds_a_damaged_matrix(checkpoint, target, tmp_path, monkeypatch):
    def damaged(job):
        def scheme(linear):
            factor = 1.5 if linear.name == "layers.0.out" else 1
            return round_to_nearest(linear.weight * factor, WeightGrid(8, 32))

        return scheme

    for schemes in (SCHEMES, cpu.TARGET.text.formats.schemes):
        monkeypatch.setitem(schemes, "w8", damaged)
    edgekit.convert(checkpoint, output=tmp_path, target=target, max_kl=9, min_agreement=0)
    found = cli_json("diff", tmp_path)
    layers = {layer["name"]: layer for layer in found["layers"]}
    assert found["worst"][0] == "layers.0.out"
    assert layers["layers.0.out"]["isolated"] == pytest.approx(0.5, abs=0.02)
    assert layers["layers.0.qkv"]["accumulated"] < 0.03
    assert layers["layers.1.down"]["isolated"] < 0.03 < 0.1 < layers["layers.1.down"]["accumulated"]
