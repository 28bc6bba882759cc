"""A model's tokenizer as llama.cpp's. Which of its kinds fits is found by trying them."""

import ctypes
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf

from edgekit._engines.llama_cpp import library
from edgekit._progress import report
from edgekit._text.tokenizer import Tokenizer
from edgekit_converters.targets.gguf.file import Vocabulary, described
from edgekit_converters.text.corpus import BUILT_IN_CALIBRATION
from edgekit_zoo.spec import DecoderSpec
from edgekit_zoo.tokenizer_files import TokenizerFiles

_SPLITTERS = ("smollm", "llama-bpe", "qwen2", "gpt-2", "tekken")
_DIGITS = "In 1999, 1234567 of them paid 3.50 each; THEY'RE sure."


def proven_vocabulary(
    files: TokenizerFiles, stop_ids: list[int], spec: DecoderSpec, scratch: Path
) -> Vocabulary | None:
    """The first that gives our ids on prose, code and several scripts."""
    report("Matching the tokenizer", 0, 1)
    tokenizer, path = Tokenizer(files.definition, "The tokenizer"), scratch / "vocabulary.gguf"
    texts = [file.read_text("utf-8") for file in sorted(BUILT_IN_CALIBRATION.glob("*.txt"))]
    probe = "\n".join([*texts, _DIGITS, files.special_tokens.get("eos_token", "")]).strip()
    wanted = tokenizer.encode(probe, add_special_tokens=True)
    for candidate in _candidates(files, tokenizer, stop_ids, spec.vocab_size):
        with described(path, spec, candidate):
            pass
        if _their_ids(path, probe) == wanted:
            return candidate
    return None


def _candidates(
    files: TokenizerFiles, tokenizer: Tokenizer, stop_ids: list[int], size: int
) -> Iterator[Vocabulary]:
    definition, ids = json.loads(files.definition), tokenizer.vocabulary()
    model = definition["model"]
    if model.get("type") != "BPE" or len(ids) > size:
        return
    kinds = gguf.TokenType
    tokens, types = [f"[PAD{number}]" for number in range(size)], [kinds.UNUSED] * size
    for token, number in ids.items():
        is_byte = model.get("byte_fallback") and len(token) == 6 and token.startswith("<0x")
        tokens[number], types[number] = token, kinds.BYTE if is_byte else kinds.NORMAL
    for added in definition.get("added_tokens", []):
        types[ids[added["content"]]] = kinds.CONTROL if added["special"] else kinds.USER_DEFINED

    shared: dict[str, Any] = {"token_list": tokens, "token_types": types}
    for role in ("bos", "eos", "unk", "pad"):
        if (number := ids.get(files.special_tokens.get(f"{role}_token", ""), -1)) >= 0:
            shared[f"{role}_token_id"] = number
    for other in set(stop_ids) - {shared.get("eos_token_id")}:
        shared["eot_token_id"] = other
    shared["add_bos_token"] = bool(tokenizer.encode("", add_special_tokens=True))
    if files.chat_template:
        shared["chat_template"] = files.chat_template

    merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
    if not model.get("byte_fallback"):
        shared |= {"tokenizer_model": "gpt2", "token_merges": list(map(" ".join, merges))}
        yield from (shared | {"tokenizer_pre": name} for name in _SPLITTERS)
        return
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
    scores = [-float(ranks.get(token, len(merges))) for token in tokens]
    shared |= {"tokenizer_model": "llama", "token_scores": scores}
    yield from (shared | {"add_space_prefix": prefixed} for prefixed in (True, False))


def _their_ids(path: Path, text: str) -> list[int] | None:
    llama, data = library(), text.encode()
    options = llama.llama_model_default_params()
    options.vocab_only = True
    if not (model := llama.llama_model_load_from_file(bytes(path), options)):
        return None
    ids, vocabulary = (ctypes.c_int32 * (2 * len(data)))(), llama.llama_model_get_vocab(model)
    count = llama.llama_tokenize(vocabulary, data, len(data), ids, len(ids), True, True)
    llama.llama_model_free(model)
    return list(ids[:count])
