"""Each tokenizer family of the zoo, and seeded texts to try them on.

SmolLM2's is the real one. The others have their family's stages, and a vocabulary trained here.
"""

import json
import random
import unicodedata

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as normal
from tokenizers import pre_tokenizers as pre

from edgekit_zoo.checkpoints.tokenizer.tokenizer_classes import QWEN_WORDS
from tests.support import tiny, tiny_encoders

MARK = "\u2581"
PIECES = [
    *tiny.TEXT.split()[:300],
    *[" "] * 60,
    *"\n\r\t\v\f\x00\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u2028\u202f\u3000\ufeff\ufffd",
    *["  ", "    ", "\r\n", "\n\n", " \n ", "\t\t", MARK, f"{MARK}{MARK}a"],
    *["'s", "'S", "'ll", "'LL", "'\u017f", "n't", "\u2019s", "\u0130", "\xdf", "\u01c5"],
    *["1", "12", "1234567", "3.14", "\xbd", "\xb2", "\u0663\u0664", "\u2167", "\U0001d7d8"],
    *["🙂", "👩\u200d👩\u200d👧", "👍🏽", "🇯🇵", "\u2764\ufe0f", "\U0001fae8", "1\ufe0f\u20e3"],
    *["日本語", "の", "你好世界", "。", "한국어"],
    *["\u1112\u1161\u11ab", "\U00020bb7", "\uff76\uff9e"],
    *["e\u0301", "\xe9", "a\u0323\u0307", "a\u0307\u0323", "\u0301", "\u212b"],
    *["नमस्ते", "مَرْحَبًا", "ไทย"],
    *["def f(x):", "return x**2", "->", "});", "/* */", "#include <a.h>", "\\n", '"', "$1", "a_b"],
    *["<s>", "<|end|>", "<|im_start|>", "<tool>", "<tool>>", "<|end", "<0x41>", "[pad]"],
]  # fmt: skip


def texts(count):
    """Their lone characters are those of Unicode 3.2, which every Android knows."""
    choose, old = random.Random(0), unicodedata.ucd_3_2_0
    known = [c for c in map(chr, range(0x30000)) if old.category(c) not in ("Cn", "Cs", "Co")]
    rare = [c for c in known if old.category(c) != "Lo"] + known[::20]
    for _ in range(count):
        pools = choose.choices(
            [PIECES[:360], PIECES[300:], rare], [4, 5, 1], k=choose.randrange(14)
        )
        yield "".join(map(choose.choice, pools))


def _trained(tokenizer, **options):
    trainer = trainers.BpeTrainer(vocab_size=3000, show_progress=False, **options)
    tokenizer.train_from_iterator(
        [*tiny.TEXT.splitlines(), *(" ".join(PIECES[300:]),) * 3], trainer
    )
    tokenizer.add_special_tokens(["<s>", "<|end|>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<tool>", "<tool>>")])
    start = [("<s>", tokenizer.token_to_id("<s>"))]
    template = processors.TemplateProcessing("<s> $A", special_tokens=start)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def _byte_level(words, normalizer=None, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    to_bytes = pre.ByteLevel(add_prefix_space=words is None, use_regex=words is None)
    splits = [pre.Split(Regex(words), "isolated")] if words else []
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return _trained(tokenizer, initial_alphabet=pre.ByteLevel.alphabet())


def _sentencepiece(normalizer, splitter, strip, byte_fallback=True):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback))
    tokenizer.pre_tokenizer = pre.Metaspace()
    as_bytes = [f"<0x{byte:02X}>" for byte in range(256)]
    definition = json.loads(_trained(tokenizer, special_tokens=["<unk>", *as_bytes]).to_str())
    definition["added_tokens"] = [t for t in definition["added_tokens"] if "0x" not in t["content"]]
    tokenizer = Tokenizer.from_str(json.dumps(definition))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    stages = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(stages + [decoders.Strip(" ", 1)] * strip)
    return tokenizer


def encoders():
    """Those of embedding models, which decode nothing."""
    known = [tiny.TEXT, *PIECES[300:], *texts(3000)]
    cased = tiny_encoders.word_pieces(known, 4000, lowercase=False)
    return {"uncased": tiny_encoders.word_pieces(known, 4000), "cased": cased}


def families():
    spaces = normal.Replace(" ", MARK)
    phi3 = _sentencepiece(normal.Sequence([normal.Prepend(MARK), spaces]), None, strip=True)
    phi3.add_special_tokens([AddedToken("<|im_start|>", rstrip=True, normalized=False)])
    phi3.add_tokens([AddedToken("<|end", lstrip=True, normalized=False), AddedToken("[pad]")])
    plain = _sentencepiece(None, pre.Metaspace(), strip=False, byte_fallback=False)
    plain.decoder = decoders.Metaspace()
    return {
        "llama3": _byte_level(QWEN_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|"), ignore_merges=True),
        "qwen": _byte_level(QWEN_WORDS, normal.NFC()),
        "gpt2": _byte_level(None),
        "llama2": _sentencepiece(None, pre.Metaspace(prepend_scheme="first", split=False), True),
        "phi3": phi3,
        "gemma": _sentencepiece(spaces, pre.Split(" ", "merged_with_previous"), strip=False),
        "unknowns": plain,
    }
