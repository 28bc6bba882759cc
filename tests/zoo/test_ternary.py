"""BitNet's checkpoints, in each of the forms that transformers reads."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import edgekit
from tests.support import tiny
from tests.support.tools import assert_same_logits, float_model, kl, manifest


@pytest.fixture(autouse=True)
def uncompiled():
    with torch.compiler.set_stance("force_eager"):  # transformers compiles its ternary layers.
        yield


@pytest.mark.parametrize("linear_class", ["bitlinear", "autobitlinear"])
def test_in_float_it_is_the_model_of_the_unpacked_weights(linear_class, tmp_path):
    twin = tiny.save_ternary(tmp_path / "source", linear_class)
    assert_same_logits(
        float_model(tmp_path / "source", tmp_path).logits(tiny.IDS), tiny.logits(twin)
    )


@pytest.mark.parametrize("form", ["packed", "unrounded"])
@pytest.mark.parametrize(
    ("target", "quant", "bits"), [("cpu", "w8", 2), ("cpu", "w4", 2), ("onnx", "w8", 4)]
)
def test_ternary_matrices_are_stored_as_they_are(form, target, quant, bits, tmp_path):
    if form == "packed":
        tiny.save_ternary(source := tmp_path / "source")
    else:
        settings = {
            "quant_method": "bitnet",
            "linear_class": "autobitlinear",
            "quantization_mode": "online",
        }
        source = tiny.save(tmp_path / "source", "bitnet")
        tiny.edit_json(source / "config.json", quantization_config=settings)
    made = edgekit.convert(
        source,
        output=tmp_path / "out",
        target=target,
        quant=quant,
    )
    assert {m["bits"] for m in manifest(made)["layers"] if m["name"].startswith("layers.")} == {
        bits
    }
    bar = 0.005 if quant == "w8" else 0.05  # The embedding is not ternary.
    assert kl(tiny.logits(source), edgekit.load(made).logits(tiny.IDS)) < bar


def test_a_code_that_is_not_ternary_is_refused(tmp_path):
    tiny.save_ternary(source := tmp_path / "source")
    tensors = load_file(source / "model.safetensors")
    tensors["model.layers.1.mlp.up_proj.weight"][0, 0] = np.uint8(3)
    save_file(tensors, source / "model.safetensors")
    with pytest.raises(edgekit.InputError, match=r"up_proj\.weight is not ternary"):
        edgekit.convert(source, output=tmp_path / "out")
