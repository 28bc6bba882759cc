"""What only the engine has: any width of weights, attention in integers, and a draft inside."""

import numpy as np
import pytest
import torch

import edgekit
from edgekit.binding.program import Program
from edgekit_converters.emitters.native.head import prune_head
from edgekit_converters.models.formats import WeightGrid
from edgekit_converters.pipeline import draft
from edgekit_converters.quantizers.blocks import round_calibrated
from edgekit_converters.quantizers.compensation import Compensation
from edgekit_converters.quantizers.searched import round_searched
from edgekit_zoo.catalog import catalog
from tests.support import tiny
from tests.support.tools import cli, cli_json, kl, manifest

QUICK = {"calibration_windows": 4, "max_kl": 9, "min_agreement": 0}


def average_bits(bundle):
    layers = manifest(bundle)["layers"]
    runs = [
        (rows * layer["shape"][1], bits)
        for layer in layers
        for rows, bits in layer["bands"] or [(layer["shape"][0], layer["bits"])]
    ]
    return sum(size * bits for size, bits in runs) / sum(size for size, _ in runs)


def test_weight_bits_are_spent_and_each_buys_quality(checkpoint, float_bundle, tmp_path):
    truth, errors = edgekit.load(float_bundle).logits(tiny.IDS), []
    for bits in (3, 4.5, 6.25):
        made = edgekit.convert(checkpoint, output=tmp_path / "b", weight_bits=bits, **QUICK)
        assert bits - 0.1 < average_bits(made) <= bits
        errors.append(kl(truth, edgekit.load(made).logits(tiny.IDS)))
    assert errors[0] > 3 * errors[1] > 9 * errors[2]
    assert any(layer["bands"] for layer in manifest(made)["layers"])
    assert cli("inspect", made.bundle).exit_code == cli("diff", made.bundle).exit_code == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--weight-bits", 2.5], "weight_bits"),
        (["--weight-bits", 5, "--quant", "w8"], "chooses the widths itself"),
        (["--weight-bits", 5, "--target", "onnx"], "These have: cpu"),
        (["--bundle-draft", "auto"], "The zoo names no draft"),
        (["--bundle-draft", "auto", "--target", "onnx"], "is for the cpu target"),
    ],
)
def test_bad_options(checkpoint, flags, message, tmp_path):
    assert message in cli_json("convert", checkpoint, "-o", tmp_path, *flags, exit_code=2)["error"]


@pytest.mark.parametrize("columns", [192, 200])
def test_trying_scales_through_the_compensation_lowers_the_error(columns):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(2000, columns)) @ random.normal(size=(columns, columns))
    gram, weight = inputs.T @ inputs, random.normal(size=(300, columns)).astype(np.float32)
    grid = WeightGrid(4, 64).fitted(columns)
    seen = Compensation.of(gram, len(inputs), grid.block_size)
    plain, searched = (
        round_calibrated(weight, grid, seen),
        round_searched(weight, np.full(300, 4), seen),
    )
    before, after = (
        np.square(inputs @ (each.weight - weight).T).sum() for each in (plain, searched)
    )
    assert after < 0.97 * before
    assert (searched.codes.min(), searched.codes.max()) == grid.limits
    assert not (searched.scales.view(np.uint32) & 0xFFFF).any()


def test_attention_is_in_integers_unless_that_harms_the_model(bundle, float_bundle, tmp_path):
    def cache_of(made):
        return manifest(made)["text"]["kv_cache"]["dtype"]

    assert (cache_of(bundle), cache_of(float_bundle)) == ("scaled-int8", "float32")
    network = tiny.model()
    with torch.no_grad():  # The same function, with one rotary pair of each key far above the rest.
        for attention in (layer.self_attn for layer in network.model.layers):
            attention.k_proj.weight[:: attention.head_dim // 2] *= 1000
            attention.q_proj.weight[:: attention.head_dim // 2] /= 1000
    source = tiny.save(tmp_path / "source", network=network)
    assert cache_of(edgekit.convert(source, output=tmp_path / "b")) == "float16"


def test_a_bundled_draft_guesses_by_default_and_changes_no_reply(
    checkpoint, bundle, tmp_path, monkeypatch
):
    def drafted(model):
        reply = model.generate(tiny.IDS[:9], max_tokens=40, temperature=1, seed=1, ignore_eos=True)
        assert reply == truth
        return model._session.run("status", {})["computed_tokens"][1]

    monkeypatch.setattr(draft, "_HEAD_ROWS", 112)
    made = edgekit.convert(checkpoint, output=tmp_path / "b", chunk=16, bundle_draft=checkpoint)
    assert str(tmp_path.parent) not in (made.bundle / "edgekit.json").read_text()
    assert (
        manifest(made)["draft"]["head_rows"] == 112
        and "Draft" in cli("inspect", made.bundle).output
    )
    plain = edgekit.load(bundle, prompt_lookup=False)
    truth = plain.generate(tiny.IDS[:9], max_tokens=40, temperature=1, seed=1, ignore_eos=True)
    assert drafted(edgekit.load(made, prompt_lookup=False))
    assert not drafted(edgekit.load(made, draft=False))
    sizes = "--prompt-tokens", 4, "--new-tokens", 2, "--repeats", 1
    assert cli_json("bench", made.bundle, "--bundled-draft", *sizes)["settings"]["bundled_draft"]
    with pytest.raises(edgekit.InputError, match="no draft inside"):
        edgekit.load(bundle, draft=True)
    (made.bundle / "draft.program").write_bytes(b"")
    with pytest.raises(edgekit.BundleError, match=r"draft\.program is damaged"):
        edgekit.load(made)


@pytest.mark.parametrize("rows", [16, 50, 96, 200])
def test_a_pruned_head_gives_the_first_logits(banded, rows, tmp_path):
    def logits(width):
        program = Program(path, threads=1, capacity=8)
        program.run(np.array(tiny.IDS[:8]), result := np.empty((8, width), np.float32), 8)
        return result

    (path := tmp_path / "program").write_bytes((banded / "decoder.program").read_bytes())
    whole = logits(tiny.VOCAB)
    prune_head(path, rows)
    assert np.array_equal(logits(rows), whole[:, :rows])


@pytest.fixture(scope="module")
def banded(tmp_path_factory):
    """Gemma 2 caps its logits after the head."""
    folder = tmp_path_factory.mktemp("banded")
    source = tiny.save(folder / "source", "gemma2")
    with pytest.MonkeyPatch.context() as patch:
        rising = lambda ladders, **_: {band: 2 + int(band[-1]) for band in ladders}  # noqa: E731
        patch.setattr("edgekit_converters.schemes.any_width.allocate", rising)
        return edgekit.convert(source, output=folder / "b", quant="w4", **QUICK).bundle


def test_the_zoos_drafts_are_smaller_entries_of_the_same_architecture():
    pairs = [(entry, catalog()[entry.draft]) for entry in catalog().values() if entry.draft]
    assert pairs and all(big.architecture == small.architecture for big, small in pairs)
    assert all(big.million_parameters > 2 * small.million_parameters for big, small in pairs)
