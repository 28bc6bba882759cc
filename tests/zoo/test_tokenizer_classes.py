"""Drawn folders of a tokenizer's files, which often disagree, against ``AutoTokenizer``."""

import json
from functools import cache

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from edgekit.binding.libraries.tokenizer import Tokenizer as Ours
from edgekit_zoo.checkpoints.tokenizer.tokenizer_files import read_tokenizer
from tests.support import tiny

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>", "<|padding|>", "<bos>"]
SPECIAL += ["<eos>", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"]
TEXT = " It's 1984,  THE canal.\n\n12 Caf\xe9 cafe\u0301 語語 สวัสดี"
TEXT += " a<tool>b <tool> c</s> d <extra> the <end> e"
CLASSES = {
    "bytes": ["GPT2", "GPTNeoX", "Qwen2", "Qwen3_5", "Roberta", "Llama"],
    "pieces": ["Llama", "Gemma"],
    "words": ["Bert", "DistilBert", "Electra"],
    "unigram": ["XLMRoberta"],
}
MODEL_TYPES = {
    "bytes": [
        *("llama", "qwen2", "qwen3", "qwen3_5", "qwen3_5_text", "granite", "granitemoehybrid"),
        *("mamba2", "roberta", "smolvlm", "idefics3", "smollm3", "lfm2", "lfm2_moe", "bitnet"),
        *("falcon_h1", "ministral", "ministral3", "mistral3"),
    ],
    "pieces": ["llama", "mistral", "phi3", "gemma2", "gemma3", "gemma3_text", "gemma4_text"],
    "words": ["bert", "distilbert"],
    "unigram": ["xlm-roberta", "bert"],
}


@cache
def trained(kind):
    """Returns a ``tokenizer.json`` with steps that no class would give it."""
    sizes = {"vocab_size": 500, "special_tokens": SPECIAL, "show_progress": False}
    texts = [tiny.TEXT[:6000], *[TEXT[:48]] * 20]
    if kind == "words":
        made, trainer = Tokenizer(models.WordPiece()), trainers.WordPieceTrainer(**sizes)
        made.pre_tokenizer = pre_tokenizers.Whitespace()
    elif kind == "unigram":
        made = Tokenizer(models.Unigram())
        trainer = trainers.UnigramTrainer(**sizes, unk_token="<unk>")
        made.pre_tokenizer = pre_tokenizers.Metaspace()
    elif kind == "pieces":
        made, trainer = Tokenizer(models.BPE(unk_token="<unk>")), trainers.BpeTrainer(**sizes)
        made.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        made = Tokenizer(models.BPE())
        trainer = trainers.BpeTrainer(**sizes, initial_alphabet=alphabet)
        made.pre_tokenizer = pre_tokenizers.ByteLevel(use_regex=False)
        made.decoder = decoders.ByteLevel()
    made.train_from_iterator(texts, trainer)
    made.normalizer = normalizers.NFKD()
    made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return made.to_str()


FLAGS = ["add_bos_token", "add_eos_token", "add_prefix_space", "legacy", "do_lower_case"]
FLAGS += ["strip_accents", "tokenize_chinese_chars"]
NAMED = st.fixed_dictionaries(
    {},
    optional={
        "eos_token": st.sampled_from(["</s>", "<end>", "<tool>"]),
        "additional_special_tokens": st.sampled_from([["<extra>"], ["<tool>"]]),
    },
)
TOKEN = st.fixed_dictionaries(
    dict.fromkeys(("lstrip", "rstrip", "special", "normalized"), st.booleans())
)


@pytest.mark.parametrize("kind", CLASSES)
@settings(max_examples=25)
@given(st.data())
def test_a_folder_is_resolved_as_transformers_resolves_it(tmp_path_factory, kind, data):
    draw, definition = data.draw, json.loads(trained(kind))
    size = len(definition["model"]["vocab"])
    config = draw(st.dictionaries(st.sampled_from(FLAGS), st.booleans())) | draw(NAMED)
    if name := draw(st.sampled_from([*CLASSES[kind], "PreTrained", None])):
        config["tokenizer_class"] = f"{name}TokenizerFast"
    if draw(st.booleans()):
        tool = {"id": size, "content": "<tool>", "single_word": False, **draw(TOKEN)}
        definition["added_tokens"].append(tool)
    if draw(st.booleans()):
        tool = {"content": "<tool>", **draw(TOKEN)}
        config["added_tokens_decoder"] = draw(st.sampled_from([{size: tool}, {}]))
    files = {
        "tokenizer.json": definition,
        "tokenizer_config.json": config,
        "special_tokens_map.json": draw(NAMED),
        "added_tokens.json": draw(st.sampled_from([{}, {"<tool>": size}])),
        "config.json": {"model_type": draw(st.sampled_from(MODEL_TYPES[kind]))},
    }
    folder = tmp_path_factory.mktemp("drawn")
    for file, content in files.items():
        (folder / file).write_text(json.dumps(content))

    read = read_tokenizer(folder)
    if read.doubt:  # Such as BERT's class, which no file names, with another kind of vocabulary.
        assert name is None
        return
    ours, theirs = Ours(read.definition, "ours"), transformers.AutoTokenizer.from_pretrained(folder)
    ids = ours.encode(TEXT, add_special_tokens=True)
    assert ids == theirs.encode(TEXT)
    assert ours.decode(ids) == theirs.decode(ids, skip_special_tokens=True)
    assert read.special_tokens == theirs.special_tokens_map
