"""What every cell that a target declares must do, on a two-layer decoder and a tiny CNN."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import edgekit
from edgekit._plugins import load_plugin
from edgekit._runner.jobs import run_job
from edgekit._runner.protocol import Inferences, Job, Loaded, Trial
from edgekit_converters import pipeline
from edgekit_converters.recipe import QUANTIZATIONS
from edgekit_converters.targets import all_targets
from tests.support import shapes, tiny
from tests.support.tools import cli_json, kl, manifest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(falls back|keeps its first)")]

CELLS = [
    pytest.param(target, cell, id=f"{target.name}-{cell.task}-{cell.quant}")
    for target in all_targets()
    for cell in target.cells
    if cell.task in ("text", "classification")
]
IDS = tiny.IDS[:40]


@pytest.fixture
def make(convert, decoder, short_text, shapes_onnx, photos):
    def make(target, task, quant, **more):
        required = {key: first for key, (first, *_) in target.choices.items() if first}
        if task == "text":
            return convert(decoder, target.name, quant=quant, **short_text, **required, **more)
        options = {**shapes_onnx, "calibration": photos, **required, **more}
        if quant in ("w4", "w8a8", "w8a16"):
            options |= {"calibration_samples": 24} | ({} if quant == "w4" else {"equalise": False})
        return convert(target=target.name, quant=quant, **options)

    return make


def assert_decodes_like_float(model, source, quant):
    truth, ours = tiny.logits(source, IDS), model.logits(IDS)
    assert kl(truth, ours) < QUANTIZATIONS[quant].max_kl
    if quant == "f32":
        assert np.abs(ours - truth).max() < 1e-3 * np.ptp(truth)
    # Token by token after a truncated cache, and up to the last slot.
    reply = model.generate([*IDS[:21], 7], ignore_eos=True)
    ids = reply.prompt_token_ids + reply.token_ids
    assert (len(ids), reply.finish_reason) == (64, "length")
    decoded = model._cache.logits(ids)
    model.reset()
    assert kl(model.logits(ids)[-1:], decoded) < 0.02


def assert_classifies_like_float(model, network, quant):
    seeds = range(500, 516)
    with torch.no_grad():
        truth = network(shapes.batch(seeds)).numpy()
    pixels = (model.preprocess(shapes.picture(seed)) for seed in seeds)
    ours = np.concatenate([output for x in pixels for output in model.run(x).values()])
    assert np.abs(ours - truth).max() < (1e-3 if quant == "f32" else 0.1) * np.ptp(truth)
    assert model.predict(shapes.picture(501))[0].label == "cross"


@pytest.mark.parametrize(("target", "cell"), CELLS)
def test_a_cell_converts_moves_loads_matches_and_is_timed(
    target, cell, make, decoder, network, tmp_path
):
    made = make(target, cell.task, cell.quant)
    assert made.verification.status == "passed"
    moved = made.bundle.rename(tmp_path / "moved bündle")
    assert any(target.file in name for name in manifest(moved)["files"])
    assert {part["runtime"] for part in manifest(moved)["parts"]} <= set(target.runtimes)
    # A machine with the accelerator does better than what is declared.
    assert made.verification.method in (cell.method, "executed")

    if lacking := made.verification.method != "executed":
        with pytest.raises(edgekit.BundleError, match=r"needs|has none"):
            edgekit.load(moved)
        if target.name == "qnn":  # Its emulator serves verification alone.
            return
    model = edgekit.load(moved, allow_fallback=lacking, threads=1)
    if cell.task == "text":
        assert_decodes_like_float(model, decoder, cell.quant)
    else:
        assert_classifies_like_float(model, network, cell.quant)

    sizes = {"prompt_tokens": 20, "new_tokens": 3, "inferences": 2, "repeats": 1, "warmup": 0}
    job = Job(bundle=moved.name, allow_fallback=lacking, threads=1, **sizes)
    events = {type(event): event for event in run_job(job, tmp_path)}
    assert bool(events[Loaded].fallback) == lacking
    assert (
        events[Trial].new_tokens == 3
        if cell.task == "text"
        else len(events[Inferences].ends_s) == 2
    )


def negate(folder, weight):
    """In whichever file holds it, as float32 or float16."""
    for path in filter(Path.is_file, folder.rglob("*")):
        for values in (weight, weight.astype(np.float16)):
            path.write_bytes(path.read_bytes().replace(values.tobytes(), (-values).tobytes()))


@pytest.mark.parametrize(
    ("name", "task", "quant"),
    [
        ("coreml", "classification", "f16"),
        ("cuda", "text", "f16"),
        ("executorch", "classification", "f32"),
        ("gguf", "text", "f16"),
        ("litert", "classification", "f32"),
        ("mlx", "text", "f16"),
        ("tensorrt", "classification", "f16"),
        ("webgpu", "text", "f32"),
    ],
)
def test_a_damaged_weight_in_the_native_file_fails_the_gate(
    name, task, quant, make, network, monkeypatch, tmp_path
):
    target, kind = load_plugin("target", name), "text" if task == "text" else "graphs"
    backend = getattr(target, kind)
    layer = tiny.model(intermediate_size=128).lm_head if task == "text" else network.conv_head
    weight = layer.weight.detach().numpy()

    def compile_and_damage(first, second, place):
        compiled = backend.compile(first, second, place)
        negate(getattr(place, "bundle", place), weight)
        return compiled

    damaging = replace(target, **{kind: replace(backend, compile=compile_and_damage)})
    monkeypatch.setattr(pipeline, "load_plugin", lambda kind, name: damaging)
    with pytest.raises(edgekit.VerificationError):
        make(target, task, quant, **({"rotate": False} if (task, quant) == ("text", "f16") else {}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("delegate", ["vulkan", "coreml"])
def test_executorchs_other_delegates_are_lowered(delegate, make):
    made = make(load_plugin("target", "executorch"), "classification", "f32", delegate=delegate)
    backend = {"vulkan": "VulkanBackend", "coreml": "CoreMLBackend"}[delegate]
    assert backend.encode() in (made.bundle / "model.pte").read_bytes()
    assert made.verification.method == "simulated"
    assert cli_json("inspect", made.bundle)["placement"][0]["partitions"] >= 1
    with pytest.raises(edgekit.BundleError, match=backend):
        edgekit.load(made)


def test_vela_puts_the_whole_cnn_on_the_npu_and_bench_says_when_it_falls_back(make):
    made = make(load_plugin("target", "ethos-u"), "classification", "w8a8", soc="u65-256")
    [placed] = cli_json("inspect", made.bundle)["placement"]
    assert (placed["partitions"], placed["ops_outside"]) == (1, {})
    assert placed["estimates"]["npu_share_of_operators"] == 1
    assert (
        placed["estimates"]["sram_bytes"] > 3 * 64 * 64 and placed["estimates"]["npu_cycles"] > 1e4
    )
    assert "ethos-u65-256" in cli_json("bench", made.bundle, exit_code=2)["error"]
    result = cli_json("bench", made.bundle, "--allow-fallback", "--repeats", 1)
    assert result["fallback"] and "ai-edge-litert" in result["versions"]
    assert any("not the target's figures" in flag for flag in result["flags"])
