"""Language models of other families, and their limits, on each runtime."""

import pytest

import edgekit
from edgekit.engines.litertlm_file import decoder_of
from tests.support import tiny
from tests.support.tools import kl, manifest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(falls back|keeps its first)")]

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32, "rope_theta": 100.0}
UNWINDOWED = {"use_sliding_window": False}
# With the published models' order of layers, and the stretched rope of the larger ones.
GEMMA3 = {
    "num_hidden_layers": 7,
    "layer_types": [*["sliding_attention"] * 5, "full_attention", "sliding_attention"],
    "final_logit_softcapping": None,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    },
}
LONGROPE = {
    "max_position_embeddings": 2048,
    "original_max_position_embeddings": 256,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.75,
        "short_factor": [1.0, 1.2, 1.5, 2.0, 2.0, 3.0],
        "long_factor": [2.0, 3.0, 5.0, 8.0, 8.0, 8.0],
    },
}


@pytest.mark.parametrize(
    ("target", "family", "changes"),
    [
        *(
            (target, family, changes)
            for target in ("gguf", "mlx")
            for family, changes in (
                ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": False}),
                ("qwen2", UNWINDOWED),
                ("qwen3", UNWINDOWED),
                ("gemma3_text", GEMMA3),
                ("granite", {}),
                ("phi3", {"sliding_window": None}),
                ("phi3", {"sliding_window": None, **LONGROPE}),
            )
        ),
        ("litert", "gemma3_text", {}),
        ("coreml", "gemma3_text", {}),
        ("coreml", "phi3", {}),
        ("cuda", "qwen3", UNWINDOWED),
        ("cuda", "gemma2", {"sliding_window": 256}),
    ],
)
def test_other_architectures_match_transformers(
    target, family, changes, convert, short_text, tmp_path
):
    source = tiny.save(tmp_path / "source", family, **changes)
    model = edgekit.load(convert(source, target, quant="f16", **short_text), allow_fallback=True)
    assert kl(tiny.logits(source, tiny.IDS[:60]), model.logits(tiny.IDS[:60])) < 1e-3


def test_without_a_sliding_window_the_context_ends_at_the_window(convert, short_text, tmp_path):
    source = tiny.save(tmp_path / "source", "mistral")
    with pytest.raises(edgekit.InputError, match="12 tokens on gguf, which has no sliding"):
        convert(source, "gguf", context=64)
    made = convert(source, "gguf", verify_data=short_text["verify_data"])
    with pytest.raises(edgekit.InputError, match="12 tokens"):
        edgekit.load(made, context=13)
    assert {layer["bits"] for layer in manifest(made)["layers"]} == {8}


def test_layers_that_a_runtime_lacks_are_refused(convert, tmp_path):
    with pytest.raises(edgekit.InputError, match=r"a cap on the logits.*litert"):
        convert(tiny.save(tmp_path / "capped", "gemma3_text"), "mlx")
    with pytest.raises(edgekit.InputError, match="this order of windowed layers"):
        convert(tiny.save(tmp_path / "other", "gemma3_text", final_logit_softcapping=None), "gguf")


@pytest.mark.parametrize("target", ["gguf", "mlx"])
def test_longrope_takes_its_long_factors_in_a_long_context(target, convert, short_text, tmp_path):
    source, ids = (
        tiny.save(tmp_path / "source", "phi3", sliding_window=None, **LONGROPE),
        tiny.IDS * 3,
    )
    model = edgekit.load(convert(source, target, quant="f16", **short_text | {"context": 512}))
    assert kl(tiny.logits(source, ids), model.logits(ids)) < 1e-3


def test_four_bits_throughout_on_litert_take_half_a_byte_each(convert, decoder, short_text):
    made = convert(decoder, "litert", quant="w4", max_wide_share=0, max_kl=0.3, **short_text)
    assert {layer["bits"] for layer in manifest(made)["layers"]} == {4}
    from ai_edge_litert.tools import flatbuffer_utils

    flat = flatbuffer_utils.read_model_from_bytearray(decoder_of(made.bundle / "model.litertlm"))
    tables = {t.buffer for g in flat.subgraphs for t in g.tensors if list(t.shape) == [400, 64]}
    assert [len(flat.buffers[number].data) for number in tables] == [400 * 64 // 2]


def test_a_webgpu_decoder_offers_only_the_chunks_that_were_verified(convert, decoder, short_text):
    made = convert(decoder, "webgpu", quant="f16", **short_text | {"chunk": 48})
    usable = edgekit.load(made, allow_fallback=True)._session.decoder.chunk
    assert manifest(made.bundle)["text"]["chunk"] == usable == max(made.verification.chunk_kl)
