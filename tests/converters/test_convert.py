import math
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
import torch

import edgekit
from edgekit.binding.chat import ChatTemplate
from edgekit_converters.calibration import corpus
from edgekit_converters.emitters.native.program import ProgramFile
from edgekit_converters.pipeline import chat_format
from tests.support import tiny
from tests.support.tools import cli, cli_json, kl, manifest


def layers(bundle):
    return {layer["name"]: layer for layer in manifest(bundle)["layers"]}


@pytest.fixture(scope="module")
def outlier_source(tmp_path_factory):
    """The same function as the tiny Llama, with one inner channel 2,000 times the others."""
    network = tiny.model()
    mlp = network.model.layers[1].mlp
    with torch.no_grad():
        mlp.up_proj.weight[7] *= 2000
        mlp.down_proj.weight[:, 7] /= 2000
    return tiny.save(tmp_path_factory.mktemp("outlier"), network=network)


def test_only_the_layer_with_outliers_gets_hot_channels(outlier_source, tmp_path):
    made = edgekit.convert(
        outlier_source, output=tmp_path, target="onnx", quant="w8a8", inner_mix=0, max_hot_share=0.1
    )
    hot = {name: row["hot_channels"] for name, row in layers(made).items() if row["hot_channels"]}
    assert list(hot) == ["layers.1.down"]
    assert 7 in hot["layers.1.down"]


def test_on_the_engine_only_the_layer_with_outliers_keeps_its_blocks(outlier_source, tmp_path):
    options = {"quant": "w8a8", "inner_mix": 0, "block_size": 16, "max_kl": 1, "min_agreement": 0}
    made = edgekit.convert(outlier_source, output=tmp_path, **options)
    assert {name for name, row in layers(made).items() if row["block_size"]} == {
        "layers.1.down",
        "head",
    }


def test_a_failed_gate_names_the_layer_and_leaves_nothing(outlier_source, tmp_path):
    recipe, out = tmp_path / "recipe.yaml", tmp_path / "out"
    recipe.write_text("quant: w8a8\nmax_hot_share: 0\n")
    failed = cli_json("convert", outlier_source, "-o", out, "--recipe", recipe, exit_code=3)
    assert (failed["bundle"], failed["verification"]["status"]) == (None, "failed")
    assert failed["verification"]["worst_layers"][0]["name"] == "layers.1.down"
    assert "layers.1.down" in failed["error"]
    assert list(tmp_path.iterdir()) == [recipe]


@pytest.mark.parametrize("bar", [("--max-kl", 1e-9), ("--min-agreement", 1)])
def test_keep_writes_a_bundle_that_says_it_failed(checkpoint, bar, tmp_path):
    kept = cli_json(
        "convert", checkpoint, "-o", tmp_path, "--quant", "w4", *bar, "--keep", exit_code=3
    )
    assert kept["bundle"] == str(tmp_path)
    with pytest.warns(UserWarning, match="failed its verification"):
        edgekit.load(tmp_path)


@pytest.mark.parametrize("factor", [-1, np.nan])
def test_verification_runs_the_written_bytes(checkpoint, factor, monkeypatch, tmp_path):
    store = ProgramFile.store

    def spoil(self, array):
        return store(self, array * np.float32(factor) if array.shape == (4, 96, 16) else array)

    monkeypatch.setattr(ProgramFile, "store", spoil)
    with pytest.raises(edgekit.VerificationError, match="KL" if factor == -1 else "not finite"):
        edgekit.convert(checkpoint, output=tmp_path, quant="f32")


def test_verification_checks_the_passes_too(checkpoint, monkeypatch, tmp_path):
    monkeypatch.setattr("edgekit_converters.passes.rotate._turning_values", lambda block: block)
    with pytest.raises(edgekit.VerificationError):
        edgekit.convert(checkpoint, output=tmp_path)


def test_w4_widens_the_sensitive_layer(tmp_path):
    network = tiny.model()
    with torch.no_grad():
        network.model.layers[1].self_attn.o_proj.weight *= 8
        # What the first layer adds reaches that attention too, and would be as sensitive.
        network.model.layers[0].self_attn.o_proj.weight /= 64
        network.model.layers[0].mlp.down_proj.weight /= 64
    source = tiny.save(tmp_path / "source", network=network)
    made = edgekit.convert(
        source, output=tmp_path / "out", quant="w4", max_wide_share=0.05, max_kl=1, min_agreement=0
    )
    # The values that it reads are as sensitive, and are the last band of their matrix.
    widths = {
        name: (row["bands"] or [[0, row["bits"]]])[0][1] for name, row in layers(made).items()
    }
    assert layers(made)["layers.1.qkv"]["bands"][-1][1] > 4
    assert {name for name, bits in widths.items() if bits != 4} == {"layers.1.out", "head"}
    assert min(widths.values()) == 4


@pytest.mark.parametrize("quant", ["w8", "w4"])
def test_a_layer_72_wide(quant, tmp_path):
    source = tiny.save(tmp_path / "source", hidden_size=72, head_dim=16)
    made = edgekit.convert(source, output=tmp_path / "out", quant=quant, block_size=64)
    stored = {name: (row["block_size"], row["padding"]) for name, row in layers(made).items()}
    assert (stored["head"], stored["layers.0.out"], stored["layers.0.down"]) == (
        (16, 8),
        (64, 0),
        (32, 0),
    )
    assert kl(tiny.logits(source), edgekit.load(made).logits(tiny.IDS)) < 0.1


def test_weights_are_external_and_tied_ones_are_stored_once(bundle, onnx_bundle):
    weights = sum(math.prod(row["shape"]) for row in layers(bundle).values())
    assert weights == sum(p.numel() for p in tiny.model().parameters() if p.ndim == 2)
    assert (bundle / "decoder.program").stat().st_size < weights + 4096 * 9
    ropes = 2 * 256 * 16 * 4  # The tables of GenAI's graph.
    assert (onnx_bundle / "decoder.weights").stat().st_size < weights + ropes + tiny.VOCAB * 64
    graph = onnx.load(onnx_bundle / "decoder.onnx", load_external_data=False)
    assert max(len(tensor.raw_data) for tensor in graph.graph.initializer) <= 1024
    assert (graph.ir_version, graph.opset_import[0].version) == (10, 21)


def test_the_same_input_gives_the_same_files_and_a_changed_weight_does_not(tmp_path):
    def convert(network):
        source = tiny.save(tmp_path / "source", network=network)
        made = manifest(edgekit.convert(source, output=tmp_path / "out"))
        return made["source"]["sha256"], made["files"]["decoder.program"]["sha256"]

    network = tiny.model()
    first = convert(network)
    assert convert(network) == first
    with torch.no_grad():
        network.model.layers[0].mlp.up_proj.weight[0, 0] += 1
    assert not set(convert(network)) & set(first)


def test_calibration_memory_is_flat(checkpoint, tmp_path, monkeypatch):
    # pathlib interns each file's name. Now and then Python renews that table, of 15 MB.
    monkeypatch.setattr(sys, "intern", str)
    (tmp_path / "text.txt").write_text(tiny.TEXT * 12, encoding="utf-8")

    def peak(windows):
        tracemalloc.start()
        options = {"calibration": tmp_path / "text.txt", "calibration_windows": windows}
        edgekit.convert(checkpoint, output=tmp_path / "out", quant="w4", context=128, **options)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    peak(4)  # The first conversion also counts what it imports.
    few = peak(32)  # So many fill the statistics' buffer of 4,096 tokens.
    added_hidden_states_bytes = (256 - 32) * 128 * 64 * 4
    assert peak(256) - few < added_hidden_states_bytes / 8


def test_verifying_on_the_calibration_text_is_refused(checkpoint, tmp_path):
    for name, text in (("all.txt", tiny.TEXT), ("part.txt", tiny.TEXT[777:3000])):
        (tmp_path / name).write_text(text, encoding="utf-8")
    texts = {"calibration": tmp_path / "all.txt", "verify_data": tmp_path / "part.txt"}
    with pytest.raises(edgekit.InputError, match="repeats the calibration text"):
        edgekit.convert(checkpoint, output=tmp_path / "out", quant="w4", **texts)


def test_the_built_in_texts_share_nothing():
    folders = (corpus.BUILT_IN_VERIFICATION, corpus.BUILT_IN_CALIBRATION)
    assert corpus.repeated_share(*(corpus.read_corpus(f, None) for f in folders), length=30) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "abacus"], "Installed: coreml, cpu"),
        (["--quant", "w3"], "It has w8, w8a8, w4, f32"),
        (["--context", 257], "257 is more than this model's 256"),
        (["--min-agreement", 90], "min_agreement"),
        (["--calibration", "absent.txt"], "absent.txt does not exist"),
        (["--base", "smollm2-135m"], "--base is for LoRA"),
    ],
)
def test_bad_options(checkpoint, flags, message, tmp_path):
    assert message in cli_json("convert", checkpoint, "-o", tmp_path, *flags, exit_code=2)["error"]


def test_an_option_without_effect_is_pointed_out(checkpoint, tmp_path):
    result = cli(
        "convert", checkpoint, "-o", tmp_path, "--calibration", corpus.BUILT_IN_CALIBRATION
    )
    assert result.exit_code == 0 and result.stderr.startswith(
        "Warning: w8 does not use calibration.\n"
    )


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages %}{{ loop.index }}. {{ m.content }}{% endfor %}",
        "{% for m in messages %}{{ m.content | upper }}{% endfor %}",
        "{{ messages[-1].content }}",
    ],
)
def test_a_template_that_data_cannot_express_has_no_format(source):
    assert chat_format.derive(ChatTemplate(source, {})) is None
