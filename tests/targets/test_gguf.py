"""GGUF files, as llama.cpp's own reader and tokenizer take them."""

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit_converters.models.formats import WeightGrid
from edgekit_converters.quantizers.blocks import round_to_nearest
from tests.support import graphs, tiny
from tests.targets.conftest import WEIGHT_SIZES

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(falls back|keeps its first)")]


@given(st.sampled_from([4, 5, 8]), WEIGHT_SIZES, st.integers(0, 99))
def test_gguf_reads_back_exactly_what_was_rounded(bits, size, seed):
    gguf = pytest.importorskip("gguf")
    from edgekit_converters.targets.gguf.file import packed

    matrix = round_to_nearest(
        size * graphs.normal(3, 64, seed=seed), WeightGrid(bits, 32, half_scales=True)
    )
    theirs = gguf.quants.dequantize(packed(matrix), gguf.GGMLQuantizationType[f"Q{bits}_0"])
    assert np.array_equal(theirs, matrix.weight)


def test_llama_cpp_alone_tokenizes_and_continues_as_we_do(converted_decoder):
    made = converted_decoder("gguf", "f16")
    from llama_cpp import Llama

    reply = edgekit.load(made).generate("The 3 rivers", raw=True, max_tokens=1)
    theirs = Llama(str(made.bundle / "model.gguf"), verbose=False, n_ctx=64, n_threads=1)
    assert theirs.tokenize(b"The 3 rivers") == reply.prompt_token_ids
    assert next(theirs.generate(reply.prompt_token_ids, top_k=1)) == reply.token_ids[0]
    assert theirs.metadata["tokenizer.chat_template"] == tiny.TEMPLATES["llama"]


def with_tokenizer(decoder, folder, change):
    source = tiny.copy_of(decoder, folder)
    tokenizer = tiny.tokenizer()
    change(tokenizer)
    tokenizer.save_pretrained(source)
    return source


def split_by(pattern):
    steps = tokenizers.pre_tokenizers
    split = steps.Split(tokenizers.Regex(pattern), "isolated")
    both = steps.Sequence([split, steps.ByteLevel(add_prefix_space=False, use_regex=False)])
    return lambda tokenizer: setattr(tokenizer.backend_tokenizer, "pre_tokenizer", both)


QWENS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


QWEN3_5S = QWENS.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")


def llama_cpp_model(made):
    from llama_cpp import Llama

    return Llama(str(made.bundle / "model.gguf"), verbose=False, vocab_only=True)


@pytest.mark.parametrize(
    ("pattern", "name"),
    [(QWENS, "qwen2"), (QWENS.replace(r"|\p{N}|", r"|\p{N}{1,3}|"), "llama-bpe")],
    ids=["qwen", "llama"],
)
def test_gguf_names_the_tokenizers_own_rule(convert, decoder, short_text, tmp_path, pattern, name):
    source = with_tokenizer(decoder, tmp_path, split_by(pattern))
    made = convert(source, "gguf", quant="f16", **short_text)
    assert llama_cpp_model(made).metadata["tokenizer.ggml.pre"] == name


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        (QWEN3_5S, "qwen35"),
        (QWENS.replace(r"\p{N}]+[\r\n]*", r"\p{N}\r\n]+"), "seed-coder"),
        (QWENS.replace(r"\s*[\r\n]+", r"\s*[\r\n]"), "bailingmoe"),
    ],
    ids=["qwen3.5", "seed", "ling"],
)
def test_gguf_gives_no_near_rule_to_a_pattern(
    convert, decoder, short_text, tmp_path, pattern, name
):
    """So small a vocabulary hides the difference from ``qwen2``. Older builds lack ``qwen35``."""
    source = with_tokenizer(decoder, tmp_path, split_by(pattern))
    try:
        made = convert(source, "gguf", quant="f16", **short_text)
    except edgekit.InputError as error:
        assert name == "qwen35" and "the rule qwen35" in str(error) and "Upgrade" in str(error)
    else:
        assert llama_cpp_model(made).metadata["tokenizer.ggml.pre"] == name


def test_gguf_chats_and_stops_with_a_token_beyond_the_embedding(
    convert, decoder, short_text, tmp_path
):
    import llama_cpp

    source = with_tokenizer(
        decoder, tmp_path, lambda t: t.add_special_tokens({"pad_token": "[PAD]"})
    )
    tiny.edit_json(source / "generation_config.json", eos_token_id=[0, 2, 3])
    theirs = llama_cpp_model(convert(source, "gguf", quant="f16", **short_text))
    assert theirs.metadata.get("tokenizer.chat_template") == tiny.TEMPLATES["llama"]
    assert [n for n in range(9) if llama_cpp.llama_vocab_is_eog(theirs._model.vocab, n)] == [
        0,
        2,
        3,
    ]

    tiny.edit_json(source / "generation_config.json", eos_token_id=[0, 2, 3, 7])
    with pytest.raises(edgekit.InputError, match="stop at all of them"):
        convert(source, "gguf", quant="f16", **short_text)


def test_gguf_refuses_a_tokenizer_that_llama_cpp_lacks(convert, decoder, short_text, tmp_path):
    with pytest.raises(edgekit.InputError, match="No tokenizer of llama"):
        convert(
            with_tokenizer(decoder, tmp_path, split_by("..")), "gguf", quant="f16", **short_text
        )
