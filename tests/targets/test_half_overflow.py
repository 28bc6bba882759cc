"""A GPU's float16 graph, for a model whose activations do not fit float16."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import edgekit
from edgekit.bundle.folder import open_bundle
from edgekit.llm.decoders.arrays import Chunk, by_name, lasting_arrays
from tests.support import tiny
from tests.support.tools import kl

IDS = tiny.IDS[:12]


def loud_gemma(folder, loud):
    """As in the real Gemma 3, a norm's gain or an MLP makes values of 100,000 and more."""
    network = tiny.model("gemma3_text", intermediate_size=128)
    layer = network.model.layers[0]
    with torch.no_grad():
        if loud == "stream":
            layer.post_feedforward_layernorm.weight.fill_(6e4)
        elif loud == "mlp":
            layer.mlp.gate_proj.weight *= 300
            layer.mlp.up_proj.weight *= 300
        else:
            layer.self_attn.v_proj.weight *= 1e5
    return tiny.save(folder, "gemma3_text", network)


def logits_in_true_float16(folder):
    """The CPU keeps a float16 tensor in float32 unless it is an output, so all become outputs."""
    bundle, model = open_bundle(folder), onnx.load(folder / "decoder.onnx")
    known = {output.name for output in model.graph.output}
    made = (name for node in model.graph.node for name in node.output if name and name not in known)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made)
    text, [part] = bundle.decoder.text, bundle.manifest.parts
    (chunk := Chunk(text, (len(IDS),), len(IDS))).fill(np.array(IDS), 0)
    inputs = by_name(part.inputs, lasting_arrays(text, len(IDS)) | chunk.arrays)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    outputs = dict(
        zip((o.name for o in session.get_outputs()), session.run(None, inputs), strict=True)
    )
    halves = sum(values.dtype == np.float16 for values in outputs.values())
    return outputs["out.logits.0"], halves


@pytest.mark.parametrize("loud", ["stream", "mlp"])
def test_what_overflows_stays_float32(loud, convert, short_text, tmp_path, monkeypatch):
    source = loud_gemma(tmp_path / "source", loud)
    options = short_text | {"context": 12, "chunk": 12}
    logits, halves = logits_in_true_float16(convert(source, "cuda", **options).bundle)
    assert kl(tiny.logits(source, IDS), logits) < 1e-3 and halves > 20

    monkeypatch.setattr("edgekit_converters.targets.gpu.overflowing", lambda job: set())
    with pytest.raises((AssertionError, edgekit.VerificationError)):
        plain = convert(source, "cuda", **options, output=tmp_path / "plain")
        assert kl(tiny.logits(source, IDS), logits_in_true_float16(plain.bundle)[0]) < 1e-3


def test_attention_that_overflows_is_refused(convert, short_text, tmp_path):
    with pytest.raises(edgekit.InputError, match=r"layers\.0\.attention overflow float16"):
        convert(loud_gemma(tmp_path / "source", "values"), "cuda", **short_text | {"context": 12})


def test_mlx_does_not_clip_gemmas_stream(convert, short_text, tmp_path):
    network = tiny.model("gemma3_text", final_logit_softcapping=None)
    with torch.no_grad():
        network.model.layers[0].post_feedforward_layernorm.weight.fill_(6e4)
    source = tiny.save(tmp_path / "source", "gemma3_text", network)
    model = edgekit.load(convert(source, "mlx", quant="w8", **short_text))
    assert kl(tiny.logits(source, IDS), model.logits(IDS)) < 2e-3
