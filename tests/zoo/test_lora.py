import numpy as np
import peft
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit_zoo.checkpoints.lora import Adapter
from tests.support import tiny
from tests.support.tools import assert_same_logits, cli_json, float_model, manifest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def adapt(base, folder, *, vocab=None, **options):
    """Saves an adapter with seeded weights, and returns its logits as PEFT computes them."""
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_pretrained(base)
    if vocab:
        network.resize_token_embeddings(vocab, mean_resizing=False)
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 12, "target_modules": "all-linear"} | options)
    network = peft.get_peft_model(network, config).eval()
    with torch.no_grad():
        for weight in network.parameters():
            if weight.requires_grad:
                weight += 0.03 * torch.randn(weight.shape)
    network.save_pretrained(folder)
    return tiny.logits(network)


@pytest.fixture(scope="module")
def adapter(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    adapt(checkpoint, folder)
    return folder


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", {"use_rslora": True}),
        ("llama", {"use_dora": True}),
        ("llama", {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"1.mlp.up_proj": 40}}),
        ("llama", {"target_modules": ["v_proj"], "layers_to_transform": [1]}),
        ("llama", {"target_modules": ["embed_tokens", "q_proj"]}),
        ("llama", {"target_modules": ["lm_head"]}),
        ("llama", {"modules_to_save": ["lm_head", "input_layernorm"]}),
        ("llama", {"modules_to_save": ["embed_tokens", "lm_head"], "vocab": 408}),
        ("mistral", {"target_modules": ["embed_tokens", "lm_head"], "vocab": 408}),
        ("qwen2", {"bias": "lora_only"}),
        ("phi3", {}),
        ("gemma3_text", {}),
    ],
    ids=str,
)
def test_merged_logits_match_peft(family, options, tmp_path):
    base = tiny.save(tmp_path / "base", family)
    truth = adapt(base, tmp_path / "adapter", **options)
    assert np.abs(truth[:, : tiny.VOCAB] - tiny.logits(base)).max() > 0.05
    assert_same_logits(float_model(tmp_path / "adapter", tmp_path).logits(tiny.IDS), truth)


def test_the_adapters_template_wins(adapter, tmp_path):
    folder = tiny.copy_of(adapter, tmp_path)
    tiny.tokenizer("phi3").save_pretrained(folder)
    edgekit.convert(folder, output=tmp_path / "out")
    assert manifest(tmp_path / "out")["text"]["chat_template"] == tiny.TEMPLATES["phi3"]


def test_a_base_that_moved_is_named_with_a_flag(adapter, checkpoint, tmp_path):
    folder, out, text = tiny.copy_of(adapter, tmp_path), tmp_path / "out", tmp_path / "text.txt"
    tiny.edit_json(folder / "adapter_config.json", base_model_name_or_path=str(tmp_path / "gone"))
    assert "--base" in cli_json("convert", folder, "-o", out, exit_code=2)["error"]
    cli_json("convert", folder, "-o", out, "--base", checkpoint)
    text.write_text(tiny.TEXT[:500], encoding="utf-8")
    assert cli_json("eval", out, "--data", text)["kl"] < 0.005


def test_another_base_is_refused(adapter, tmp_path):
    other = tiny.save(tmp_path / "other", hidden_size=32)
    with pytest.raises(edgekit.InputError, match="does not fit"):
        edgekit.convert(adapter, output=tmp_path / "out", base=other)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("peft_type", "IA3"),
        ("init_lora_weights", "pissa_niter_4"),
        ("lora_bias", True),
        ("use_qalora", True),
        ("layer_replication", [[0, 2]]),
        ("trainable_token_indices", [3]),
        ("alora_invocation_tokens", [5]),
        ("a_variant_of_next_year", {"on": True}),
    ],
)
def test_other_variants_are_refused_by_name(adapter, key, value, tmp_path):
    folder = tiny.copy_of(adapter, tmp_path)
    tiny.edit_json(folder / "adapter_config.json", **{key: value})
    with pytest.raises(edgekit.InputError, match=key):
        edgekit.convert(folder, output=tmp_path / "out")


def test_a_pickled_adapter_is_refused(adapter, tmp_path):
    folder = tiny.copy_of(adapter, tmp_path)
    (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")
    with pytest.raises(edgekit.InputError, match="pickle"):
        edgekit.convert(folder, output=tmp_path / "out")


@given(st.dictionaries(st.text("q_proj(.*", max_size=6), st.integers(-1, 9) | st.none()))
def test_any_alpha_pattern_gives_a_scale_or_is_refused(tmp_path_factory, pattern):
    path = tmp_path_factory.getbasetemp() / "adapter_config.json"
    path.write_text("{}")
    tiny.edit_json(path, peft_type="LORA", lora_alpha=4, alpha_pattern=pattern)
    try:
        assert Adapter(path.parent).scale("layers.0.q_proj", 1) in {4, *pattern.values()}
    except edgekit.InputError as error:
        assert "alpha_pattern" in str(error)
