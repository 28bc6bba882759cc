"""Where a checkpoint's files disagree or leave something open, its own library decides."""

import json
import re
import shutil

import numpy as np
import pytest
import transformers
from tokenizers import pre_tokenizers

import edgekit
from tests.support import tiny, tiny_idefics

TEXT = "THE canal's Cafe\u0301 <tool> opens.\n\n1. It is   12 ΟΔΟΣ [SEP] wide"
QUESTION = [{"role": "user", "content": "Hello"}]


def converted(source, tmp_path, **options):
    made = edgekit.convert(source, output=tmp_path / "bundle", quant="f32", **options)
    assert made.verification.status == "passed"
    return edgekit.load(made)


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def prompt_ids(model, prompt, **options):
    return model.generate(prompt, max_tokens=1, **options).prompt_token_ids


@pytest.fixture
def source(checkpoint, tmp_path):
    return tiny.copy_of(checkpoint, tmp_path)


@pytest.fixture
def encoder(encoder_checkpoint, tmp_path):
    return tiny.copy_of(encoder_checkpoint, tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True},
        {"tokenizer_class": "Qwen2Tokenizer"},
        {"tokenizer_class": "GPTNeoXTokenizer"},
    ],
)
def test_the_tokenizers_settings_count_as_in_transformers(source, settings, tmp_path):
    tiny.edit_json(source / "tokenizer_config.json", **settings)
    truth = transformers.AutoTokenizer.from_pretrained(source).encode(TEXT)
    assert truth != tiny.tokenizer().encode(TEXT)
    assert prompt_ids(converted(source, tmp_path), TEXT, raw=True) == truth


def test_an_older_model_keeps_the_splitting_that_it_was_trained_with(source, tmp_path):
    """SmolLM2 has such files. transformers 5 drops their first step, which version 4 took."""
    trained = tiny.tokenizer()
    steps = [pre_tokenizers.Split("a", "isolated"), trained.backend_tokenizer.pre_tokenizer]
    trained.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    trained.save_pretrained(source)
    tiny.edit_json(source / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    tiny.edit_json(source / "config.json", transformers_version="4.42.3")
    assert trained.encode(TEXT) != transformers.AutoTokenizer.from_pretrained(source).encode(TEXT)
    assert prompt_ids(converted(source, tmp_path), TEXT, raw=True) == trained.encode(TEXT)


def test_a_template_for_tools_is_used_with_tools(source, tmp_path):
    for_tools = (
        "{{ tools | tojson }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}"
        "{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}</call>{% endfor %}"
        "<|end|>\n{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}\n"
    )
    (source / "additional_chat_templates").mkdir()
    (source / "additional_chat_templates" / "tool_use.jinja").write_text(for_tools)
    clock = {
        "name": "clock",
        "description": "Tells the time.",
        "parameters": {"type": "object", "properties": {}},
    }
    ours, theirs = converted(source, tmp_path), transformers.AutoTokenizer.from_pretrained(source)
    for options in ({}, {"tools": [{"type": "function", "function": clock}]}):
        truth = theirs.apply_chat_template(QUESTION, add_generation_prompt=True, **options)
        assert prompt_ids(ours, QUESTION, **options) == truth.input_ids


def test_a_model_that_sees_has_its_processors_template(tmp_path):
    folder, _, _ = tiny_idefics.save(tmp_path / "source")
    write_json(folder / "chat_template.json", {"chat_template": "Look." + tiny_idefics.TEMPLATE})
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    [truth] = transformers.AutoProcessor.from_pretrained(folder).apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True
    )
    assert prompt_ids(converted(folder, tmp_path), QUESTION) == truth


def manifest_text(source, tmp_path):
    converted(source, tmp_path)
    return json.loads((tmp_path / "bundle" / "edgekit.json").read_text())["text"]


def test_a_stale_end_token_in_the_config_ends_no_reply(source, tmp_path):
    tiny.edit_json(source / "config.json", eos_token_id=50)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(source).generation_config
    assert manifest_text(source, tmp_path)["stop_ids"] == [theirs.eos_token_id]


def test_without_a_generation_config_the_config_says_how_to_sample(source, tmp_path):
    (source / "generation_config.json").unlink()
    tiny.edit_json(source / "config.json", do_sample=True, temperature=0.3)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(source).generation_config
    assert manifest_text(source, tmp_path)["sampling"]["temperature"] == theirs.temperature == 0.3


def _older_name(folder):
    (folder / "sentence_bert_config.json").unlink()
    write_json(folder / "sentence_distilbert_config.json", {"max_seq_length": 9})


def _lower_case(folder):
    tiny.edit_json(folder / "tokenizer.json", normalizer=None)
    tiny.edit_json(folder / "sentence_bert_config.json", do_lower_case=True)


def _editing(file, **values):
    return lambda folder: tiny.edit_json(folder / file, **values)


ENCODER_CHANGES = {
    "cased": _editing(
        "tokenizer_config.json", tokenizer_class="BertTokenizer", do_lower_case=False
    ),
    "arguments": _editing("sentence_bert_config.json", tokenizer_args={"model_max_length": 9}),
    "older name": _older_name,
    "lower case": _lower_case,
    "no pooling": lambda f: write_json(f / "1_Pooling/config.json", {"embedding_dimension": 64}),
    "null prompt": _editing("config_sentence_transformers.json", prompts={"query": None}),
}


@pytest.mark.parametrize("change", ENCODER_CHANGES)
def test_vectors_are_those_of_sentence_transformers(encoder, change, tmp_path):
    from sentence_transformers import SentenceTransformer

    ENCODER_CHANGES[change](encoder)
    truth = SentenceTransformer(str(encoder), device="cpu").encode(TEXT)
    vector = converted(encoder, tmp_path).embed(TEXT, truncate=True)
    np.testing.assert_allclose(vector, truth, atol=1e-4)


def _own_code(folder):
    modules = json.loads((folder / "modules.json").read_text())
    write_json(folder / "modules.json", [modules[0] | {"type": "mine.Transformer"}, *modules[1:]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_editing("tokenizer_config.json", truncation_side="left"), "truncation_side"),
        (_editing("sentence_bert_config.json", query_length=8), "query_length"),
        (_editing("sentence_bert_config.json", config_args={"hidden_act": "relu"}), "hidden_act"),
        (_editing("config_sentence_transformers.json", default_prompt_name="x"), "default_prompt"),
        (_own_code, "mine.Transformer"),
    ],
)
def test_what_a_bundle_would_not_do_is_refused_by_name(encoder, change, message, tmp_path):
    change(encoder)
    with pytest.raises(edgekit.InputError, match=message):
        converted(encoder, tmp_path)


@pytest.mark.parametrize("name", ["e5-small", "intfloat/e5-small-v2", "intfloat/e5-base"])
def test_e5_has_its_makers_prefixes(encoder, name, tmp_path, monkeypatch):
    (encoder / "config_sentence_transformers.json").unlink()
    monkeypatch.setattr("huggingface_hub.snapshot_download", _snapshots_of(encoder, tmp_path))
    model = converted(name, tmp_path)
    assert model.prompts == {"query": "query: ", "passage": "passage: "}
    named, spelled = model.embed("Hi", prompt_name="query"), model.embed("Hi", prompt="query: ")
    assert np.array_equal(named, spelled)


def _snapshots_of(folder, cache):
    def download(hub_id, **options):
        snapshot = cache / f"models--{hub_id.replace('/', '--')}" / "snapshots" / ("a" * 40)
        return shutil.copytree(folder, snapshot, dirs_exist_ok=True)

    return download


@pytest.mark.parametrize("head", ["SequenceClassification", "TokenClassification"])
def test_a_classifying_head_is_named_with_a_way_that_keeps_it(encoder, head, tmp_path):
    kind = getattr(transformers, f"AutoModelFor{head}")
    config = transformers.AutoConfig.from_pretrained(encoder, num_labels=3)
    tiny.randomized(kind.from_config(config)).save_pretrained(encoder)
    (encoder / "modules.json").unlink()
    with pytest.raises(edgekit.InputError, match=f"classifying head.*AutoModelFor{head}") as caught:
        converted(encoder, tmp_path)
    if head == "TokenClassification":  # One export is enough.
        return
    model, tokenizer = (c.from_pretrained(encoder) for c in (kind, transformers.AutoTokenizer))
    call, inputs = re.search(r"call (.*), with inputs = (.*)\.$", str(caught.value)).groups()
    names = {"edgekit": edgekit, "model": model, "inputs": eval(inputs, {"tokenizer": tokenizer})}
    made = eval(f"{call.removesuffix(')')}, output={str(tmp_path / 'b')!r})", names)
    other = tokenizer(tiny.TEXT[:80], return_tensors="pt")
    logits = edgekit.load(made).run({name: each.numpy() for name, each in other.items()})["logits"]
    np.testing.assert_allclose(logits, model(**other).logits.detach(), atol=0.05)
