"""Equalisation through swishes, squeeze-and-excite gates and residual sums."""

import numpy as np
import onnx_ir as ir
import pytest

import edgekit
from edgekit_converters.models.workbench import Workbench
from edgekit_converters.passes.equalise import equalised
from edgekit_converters.passes.float_graph import simplified
from tests.support import graphs
from tests.support.tools import cli_json, manifest

SAMPLES = graphs.normal(100, 4, 8, 8)


@pytest.fixture
def options(tmp_path):
    np.save(tmp_path / "x.npy", SAMPLES)
    source = graphs.uneven_swishes(tmp_path / "m.onnx")
    return {
        "source": source,
        "target": "onnx",
        "calibration": tmp_path / "x.npy",
        "max_wide_share": 0,
    }


@pytest.mark.parametrize("gate", ["HardSigmoid <alpha = 0.16666667>", "Sigmoid"])
def test_the_function_stays_and_the_channels_become_even(gate, tmp_path):
    bench, samples = Workbench(tmp_path), [{"x": x[None]} for x in SAMPLES]
    plain = simplified(ir.load(graphs.uneven_swishes(tmp_path / "m.onnx", gate)), samples[0], bench)
    even, factors = equalised(plain, samples, bench, may_add_nodes=False, swishes=True)
    before, after = (bench.open(model, watch=factors)(samples[0]) for model in (plain, even))
    for name in before:
        assert graphs.relative_error(after[name] * factors.get(name, 1), before[name]) < 1e-5
    for name in ("swish", "rectified"):
        was, now = (np.abs(seen[name]).max(axis=(0, 2, 3)) for seen in (before, after))
        assert now.max() / now.min() < 12 < 20 < was.max() / was.min()


def test_it_passes_with_every_layer_in_integers(options, tmp_path):
    made = edgekit.convert(**options, output=tmp_path / "out")
    assert {layer["bits"] for layer in manifest(made)["layers"]} == {8}
    found = cli_json("diff", made.bundle, "--data", options["calibration"])
    assert max(layer["accumulated"] for layer in found["layers"]) < 0.1


@pytest.mark.filterwarnings("ignore:.*failed its verification")
def test_without_it_a_layer_is_blamed_for_what_its_later_nodes_round(options, tmp_path):
    with pytest.raises(edgekit.VerificationError):
        edgekit.convert(**options, output=tmp_path / "out", equalise=False, keep=True)
    worst = manifest(tmp_path / "out")["verification"]["worst_layers"]
    assert {harm["name"]: harm["error"] for harm in worst}["expand"] > 0.1
