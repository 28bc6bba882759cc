import json

import pytest
import sentencepiece
import transformers
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit.binding.libraries.tokenizer import Tokenizer
from edgekit_zoo.checkpoints.tokenizer.tokenizer_files import read_tokenizer
from tests.support import tiny, tiny_encoders

PIECES = ["the", " ", "  ", "\n", "It's", "1984", "é", "e\u0301", "語", "🙂", ".", " canal"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def ours(folder):
    return Tokenizer(read_tokenizer(folder).definition, "tokenizer")


def write_json(path, value):
    path.write_text(json.dumps(value))


@pytest.fixture(scope="module", params=["GPT2Tokenizer", "Qwen2Tokenizer"])
def from_merges(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("merges")
    tiny.tokenizer().backend_tokenizer.model.save(str(folder))
    named = dict.fromkeys(("bos_token", "eos_token", "unk_token", "pad_token"), "<|end|>")
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": request.param, **named})
    write_json(folder / "added_tokens.json", {"<tool>": tiny.VOCAB})
    return ours(folder), getattr(transformers, request.param).from_pretrained(folder)


@given(TEXTS, st.sampled_from(["", "<|end|>", "<tool>"]), TEXTS)
def test_vocab_and_merges_match_transformers(from_merges, before, token, after):
    mine, theirs = from_merges
    text = before + token + after
    assert mine.encode(text, add_special_tokens=True) == theirs.encode(text)


@pytest.fixture(scope="module")
def sentencepiece_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentencepiece")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(tiny.TEXT.splitlines()),
        model_prefix=str(folder / "tokenizer"),
        model_type="bpe",
        vocab_size=600,
        byte_fallback=True,
        control_symbols=["[INST]"],
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    named = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "unk_token": "<unk>"}
    write_json(folder / "special_tokens_map.json", named)
    settings = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "legacy": False}
    write_json(folder / "tokenizer_config.json", settings)
    return folder


@pytest.fixture(scope="module")
def from_sentencepiece(sentencepiece_folder):
    original = sentencepiece.SentencePieceProcessor(str(sentencepiece_folder / "tokenizer.model"))
    return ours(sentencepiece_folder), original


@given(TEXTS)
def test_tokenizer_model_matches_sentencepiece(from_sentencepiece, text):
    mine, original = from_sentencepiece
    ids = mine.encode(f"A{text}", add_special_tokens=True)
    assert ids == original.encode(f"A{text}", add_bos=True)
    assert mine.decode(ids) == f"A{text}"


@pytest.mark.parametrize("legacy", [False, True])
def test_older_llama_exports_match_transformers(sentencepiece_folder, legacy, tmp_path):
    folder = tiny.copy_of(sentencepiece_folder, tmp_path)
    steps = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    older = {"normalizer": {"type": "Sequence", "normalizers": steps}, "pre_tokenizer": None}
    write_json(folder / "tokenizer.json", json.loads(read_tokenizer(folder).definition) | older)
    tiny.edit_json(folder / "tokenizer_config.json", legacy=legacy)
    text = "<|user|>\nthe canal</s>\n<|assistant|>\n"
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert ours(folder).encode(text, add_special_tokens=True) == theirs.encode(text)


@pytest.mark.parametrize("model_type", ["llama", "mistral"])
@pytest.mark.parametrize("flags", [{}, {"add_bos_token": True, "add_eos_token": True}])
def test_tokenizer_model_matches_transformers(sentencepiece_folder, model_type, flags, tmp_path):
    folder = tiny.copy_of(sentencepiece_folder, tmp_path)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "LlamaTokenizer", **flags})
    write_json(folder / "config.json", {"model_type": model_type})
    text, theirs = (
        " the canal</s>[INST]the 語</s> end",
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    assert ours(folder).encode(text, add_special_tokens=True) == theirs.encode(text)


def test_vocab_txt_matches_transformers(tmp_path):
    tiny_encoders.word_pieces([tiny.TEXT], tiny.VOCAB).model.save(str(tmp_path))
    write_json(tmp_path / "config.json", {"model_type": "bert"})
    text, theirs = "".join(PIECES), transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert ours(tmp_path).encode(text, add_special_tokens=True) == theirs.encode(text)
    (tmp_path / "vocab.txt").write_text("")
    with pytest.raises(edgekit.InputError, match="unknown words"):
        read_tokenizer(tmp_path)


def test_a_slow_tokenizer_of_an_unknown_class_is_refused(sentencepiece_folder, tmp_path):
    folder = tiny.copy_of(sentencepiece_folder, tmp_path)
    tiny.edit_json(folder / "tokenizer_config.json", tokenizer_class="T5Tokenizer")
    with pytest.raises(edgekit.InputError, match="T5Tokenizer"):
        read_tokenizer(folder)


def test_truncation_left_by_training_is_dropped(checkpoint, tmp_path):
    folder = tiny.copy_of(checkpoint, tmp_path)
    cut = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    tiny.edit_json(folder / "tokenizer.json", truncation=cut)
    assert ours(folder).encode(tiny.TEXT) == ours(checkpoint).encode(tiny.TEXT)


@pytest.mark.parametrize(
    ("file", "value"),
    [
        ("tokenizer_config.json", "T"),
        (
            "tokenizer_config.json",
            [{"name": "rag", "template": "R"}, {"name": "default", "template": "T"}],
        ),
        ("chat_template.json", "T"),
    ],
)
def test_every_place_of_a_chat_template(checkpoint, file, value, tmp_path):
    folder = tiny.copy_of(checkpoint, tmp_path)
    (folder / "chat_template.jinja").unlink()
    write_json(folder / file, {"chat_template": value})
    assert read_tokenizer(folder).chat_template == "T"


def test_a_token_that_an_app_would_take_for_another_is_refused(checkpoint, tmp_path):
    """A byte-level vocabulary spells the space as U+0120."""
    folder = tiny.copy_of(checkpoint, tmp_path)
    tiny.edit_json(folder / "tokenizer.json", lambda t: t["model"]["vocab"].update({" ": 9999}))
    with pytest.raises(edgekit.InputError, match="has ' ' twice, as the ids 9999 and"):
        edgekit.convert(folder, output=tmp_path / "made")
