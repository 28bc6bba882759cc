"""Files without a bundle, in ``bench``, ``inspect``, ``eval`` and campaigns."""

import json
import shutil
import sys
from contextlib import suppress

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit.files.models.litertlm_file import decoder_of
from edgekit.loose.files import read_loose
from tests.support import graphs, shapes, tiny
from tests.support.tools import cli, cli_json

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(falls back|keeps its first)")]

SMALL = ("--prompt-tokens", 20, "--new-tokens", 4, "--repeats", 1, "--threads", 1)
#: By format: the target that makes it, and the files that go with it.
DECODERS = {
    "gguf": ("gguf", "w8", ["model.gguf"]),
    "litertlm": ("litert", "w8a8", ["model.litertlm"]),
    "pte": ("executorch", "f32", ["model.pte", "tokenizer.json"]),
    "genai": ("onnx", "w8", ["model.onnx", "decoder.weights", "genai_config.json"]),
    "onnx": ("onnx", "w8", ["model.onnx", "decoder.weights"]),
}
DECODERS["tflite"] = DECODERS["litertlm"]


@pytest.fixture
def loose(converted_decoder, tmp_path):
    """Returns a language model's file in a folder of its own, and its conversion."""

    def loose(kind):
        target, quant, names = DECODERS[kind]
        made = converted_decoder(target, quant)
        (folder := tmp_path / f"it's {kind}").mkdir()
        for name in names:
            shutil.copy(made.bundle / name, folder)
        if kind != "tflite":
            return folder / names[0], made
        (folder / "bare.tflite").write_bytes(decoder_of(folder / names[0]))
        return folder / "bare.tflite", made

    return loose


@pytest.mark.parametrize("kind", DECODERS)
def test_a_language_model_is_timed_and_scores_as_its_bundle_does(kind, loose, decoder, short_text):
    path, made = loose(kind)
    before = sorted(path.parent.iterdir())
    timed = cli_json("bench", path, *SMALL)
    assert (timed["samples"][0]["prompt_tokens"], timed["samples"][0]["new_tokens"]) == (20, 4)
    read = [file for file in before if file.name != "tokenizer.json" and file.suffix != ".litertlm"]
    assert timed["size_bytes"] == sum(file.stat().st_size for file in read or before)
    assert 20e6 < timed["libraries_rss_bytes"] <= timed["peak_rss_bytes"]

    scoring = "--data", short_text["verify_data"], "--window-tokens", 48, "--source", decoder
    theirs, ours = (cli_json("eval", model, *scoring) for model in (path, made.bundle))
    assert theirs["tokens"] == ours["tokens"]
    assert theirs["kl"] == pytest.approx(ours["kl"], rel=0.3, abs=1e-6)
    assert sorted(path.parent.iterdir()) == before


@pytest.mark.parametrize("kind", ["gguf", "litertlm"])
def test_without_a_source_a_file_is_scored_with_its_own_tokenizer(
    kind, loose, short_text, tmp_path
):
    path, made = loose(kind)
    scoring = "--data", short_text["verify_data"], "--window-tokens", 48
    theirs, ours = (cli_json("eval", model, *scoring) for model in (path, made.bundle))
    assert theirs["perplexity"] == pytest.approx(ours["perplexity"], rel=1e-3)
    assert "--source" in theirs["unmeasured"]["kl"]
    other = tiny.save(tmp_path / "other", vocab_size=416)
    refusal = cli_json("eval", path, *scoring, "--source", other, exit_code=2)
    assert "different vocabularies" in refusal["error"]


@pytest.mark.parametrize(
    ("target", "name"),
    [("litert", "model.tflite"), ("executorch", "model.pte"), ("onnx", "model.onnx")],
)
def test_a_classifier_is_inspected_timed_and_scored(
    target, name, convert, shapes_onnx, float_classifier, photos
):
    path = convert(**shapes_onnx, target=target, quant="f32").bundle / name
    assert "float32 [1, 3, " in cli("inspect", path).stdout
    assert (
        cli_json("bench", path, "--inferences", 3, "--repeats", 1)["samples"][0]["inferences"] == 3
    )
    scored = cli_json("eval", path, "--data", photos, "--source", float_classifier)
    assert scored["kl"] < 1e-6 and scored["top1_agreement"] == 1
    assert "--source" in cli_json("eval", path, "--data", photos, exit_code=2)["error"]


def test_a_file_with_channels_last_and_a_softmax_is_still_compared_rightly(photos, tmp_path):
    body = "m = ReduceMean <axes = [2, 3], keepdims = 0> (x)\n logits = MatMul (m, w)"
    weights = {"w": graphs.normal(3, len(shapes.CLASSES))}
    signature = "(float[1, 3, 64, 64] x) => (float[1, N] logits)"
    source = graphs.save(tmp_path / "source.onnx", f"{signature} {{ {body} }}", **weights)
    text = f"""(float[1, 64, 64, 3] p) => (float[1, N] y) {{
        x = Transpose <perm = [0, 3, 1, 2]> (p)\n {body}\n y = Softmax (logits) }}"""
    options = {"quant": "f32", "preprocess": shapes.PREPROCESS, "labels": shapes.CLASSES}
    reference = edgekit.convert(source, output=tmp_path / "float", **options)
    theirs = graphs.save(tmp_path / "theirs.onnx", text, **weights)
    assert cli_json("eval", theirs, "--data", photos, "--source", reference.bundle)["kl"] < 1e-6


def test_several_models_take_turns_and_give_ratios_with_intervals(loose, bundle):
    path, _ = loose("gguf")
    ours, theirs = cli_json("bench", bundle, path, *SMALL, "--rounds", 3)["models"]
    rates = [[run["decode_tokens_per_s"] for run in model["results"]] for model in (ours, theirs)]
    logs = np.log(np.divide(*rates))
    ends = np.exp(logs.mean() + np.array([0, -1, 1]) * 4.3027 * logs.std(ddof=1) / 3**0.5)
    assert list(theirs["ratios"]["decode_tokens_per_s"].values()) == pytest.approx(ends)
    assert ours["ratios"] == {} and theirs["size_bytes"] == path.stat().st_size
    assert "llama-cpp-python" in cli("bench", bundle, path, *SMALL, "--rounds", 2).stdout
    other_kind = graphs.mlp(path.with_name("mlp.onnx"))
    assert "another kind" in cli_json("bench", bundle, other_kind, exit_code=2)["error"]


def test_a_campaign_scores_a_file_as_the_gate_would(loose, decoder, short_text, tmp_path):
    path, made = loose("litertlm")
    theirs = {"file": str(path), "source": str(decoder), "data": str(short_text["verify_data"])}
    campaign = {
        "models": {"theirs": theirs, "unscored": str(path)},
        "devices": {"here": "local"},
        "workloads": {"short": {"kind": "fixed", "prompt_tokens": 8, "new_tokens": 3, "runs": 1}},
        "repeats": 1,
    }
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(campaign))
    cli_json("campaign", tmp_path / "c.yaml", "-o", tmp_path / "results")
    report = cli_json("report", tmp_path / "results")
    assert [cell["kl"] for cell in report["cells"]] == [
        pytest.approx(made.verification.kl, 0.01),
        None,
    ]
    assert report["cells"][0]["runtime"].startswith("litert-lm-api 0.")
    assert report["decisions"][0]["left_out"] == {"unscored": "its quality is unknown"}


@pytest.mark.parametrize("kind", ["gguf", "litertlm", "tflite", "pte", "genai"])
def test_a_file_that_was_cut_short_is_named_as_damaged(kind, loose):
    path, _ = loose(kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    for command in (("inspect",), ("bench", *SMALL)):
        message = cli_json(command[0], path, *command[1:], exit_code=2)["error"]
        assert str(path) in message and "damaged" in message


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.gguf", b"<html>", "does not begin as a .gguf"),
        ("a.GGUF", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.safetensors", b"x" * 99, "`edgekit convert` takes checkpoints"),
        ("a.onnx", b"", "no graph"),
        ("a-00001-of-00002.gguf", b"GGUF", "needs a-00002-of-00002.gguf"),
        ("missing.pte", None, "does not exist"),
    ],
)
def test_what_is_no_model_is_refused_with_the_cause(name, content, message, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert message in cli_json("bench", tmp_path / name, exit_code=2)["error"]


def test_an_unknown_signature_and_an_open_shape_are_named(tmp_path):
    text = (
        "(int64[1, T] words, float[1, 1, P, 8] past_state) => (int64[1, T] y) { y = Neg (words) }"
    )
    message = cli_json("inspect", graphs.save(tmp_path / "a.onnx", text), exit_code=2)["error"]
    assert "unknown signature: it takes past_state, words" in message and "input_ids" in message
    wide = graphs.save(tmp_path / "b.onnx", "(float[1, W] x) => (float[1, W] y) { y = Neg (x) }")
    assert "--shape x=1,N" in cli_json("bench", wide, exit_code=2)["error"]


def test_a_missing_runtime_names_its_extra(tmp_path, monkeypatch):
    (tmp_path / "llama_cpp.py").write_text("raise ModuleNotFoundError(name='llama_cpp')")
    (tmp_path / "a.gguf").write_bytes(b"GGUF")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "pip install '.[gguf]'" in cli_json("inspect", tmp_path / "a.gguf", exit_code=2)["error"]


def test_a_runtime_that_crashes_on_a_file_takes_only_its_own_process(tmp_path, monkeypatch):
    (tmp_path / "python").write_text("#!/bin/sh\nkill -SEGV $$\n")
    (tmp_path / "python").chmod(0o755)
    (tmp_path / "a.gguf").write_bytes(b"GGUF")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    for command in ("inspect", "bench"):
        message = cli_json(command, tmp_path / "a.gguf", exit_code=2)["error"]
        assert "crashed" in message and "another version of llama.cpp" in message


def test_a_file_cannot_bring_a_library_or_read_outside_its_folder(loose, tmp_path):
    path, _ = loose("genai")
    config = json.loads((config_file := path.with_name("genai_config.json")).read_text())
    config["model"]["decoder"]["session_options"]["custom_ops_library"] = "own.so"
    config_file.write_text(json.dumps(config))
    assert "not safe" in cli_json("inspect", path.parent, exit_code=2)["error"]
    graph = graphs.mlp(tmp_path / "mlp.onnx", external=True)
    graph.write_bytes(graph.read_bytes().replace(b"w.bin", b"../wb"))
    assert "outside its folder" in cli_json("inspect", graph, exit_code=2)["error"]


@given(
    st.sampled_from([b"LITERTLM" + bytes(24), b"\x08\0\0\0TFL3", b"\x08\0\0\0ET12", b""]),
    st.lists(st.sampled_from([0, 0, 0, 1, 4, 8, 12, 16, 255]), max_size=120).map(bytes)
    | st.binary(),
)
def test_any_header_is_read_or_refused(tmp_path, start, rest):
    (path := tmp_path / "a.onnx").write_bytes(start + rest)
    with suppress(edgekit.InputError):
        assert read_loose(path).size_bytes == len(start + rest)
