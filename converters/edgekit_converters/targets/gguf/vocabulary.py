"""A model's tokenizer as llama.cpp's, proven there to split text and to stop as ours does."""

import json
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf

from edgekit.binding.libraries.tokenizer import Tokenizer
from edgekit.common.progress import report
from edgekit.engines.llama_cpp import library, token_ids
from edgekit.errors import InputError
from edgekit_converters.calibration.corpus import BUILT_IN_CALIBRATION
from edgekit_converters.targets.gguf.file import Vocabulary, described
from edgekit_converters.targets.gguf.splitters import PROBE, splitters_for
from edgekit_zoo.checkpoints.tokenizer.tokenizer_files import TokenizerFiles
from edgekit_zoo.language_model import LanguageModel

_ADVICE = "Another target, such as cpu, takes this model."
#: Besides ``eos``, the keys by which a file can name tokens that end a reply.
_END_KEYS = ("eot_token_id", "eom_token_id")


def proven_vocabulary(
    files: TokenizerFiles, stop_ids: list[int], spec: LanguageModel, scratch: Path
) -> Vocabulary:
    report("Matching the tokenizer", 0, 1)
    tokenizer, path = Tokenizer(files.definition, "The tokenizer"), scratch / "vocabulary.gguf"
    texts = [file.read_text("utf-8") for file in sorted(BUILT_IN_CALIBRATION.glob("*.txt"))]
    probe = "\n".join([*texts, PROBE, files.special_tokens.get("eos_token", "")]).strip()
    probe = unicodedata.normalize("NFC", probe)  # llama.cpp has no normalizers.
    wanted = tokenizer.encode(probe, add_special_tokens=True)
    with loaded(path, spec, {"tokenizer_model": "no_vocab"}) as bare:
        if bare is None:
            raise InputError(
                f"The llama.cpp that is installed does not know {spec.architecture}. "
                "Upgrade llama-cpp-python."
            )
    unknown = []
    for candidate in _candidates(files, tokenizer, spec.vocab_size):
        with loaded(path, spec, candidate) as theirs:
            if theirs is None and "tokenizer_pre" in candidate:
                unknown.append(candidate["tokenizer_pre"])
            elif theirs and token_ids(theirs, probe, True) == wanted:
                return _with_stop_ids(candidate, stop_ids, path, spec)
    if unknown:
        raise InputError(
            f"This model splits text by the rule {unknown[0]}, which the llama.cpp that is "
            "installed does not know. Upgrade llama-cpp-python."
        )
    raise InputError(
        "No tokenizer of llama.cpp splits text as this model's does, in the version that is "
        f"installed. {_ADVICE}"
    )


def _candidates(files: TokenizerFiles, tokenizer: Tokenizer, size: int) -> Iterator[Vocabulary]:
    definition = json.loads(files.definition)
    if (model := definition["model"]).get("type") != "BPE":
        return
    # A token past the embedding's rows, often one for padding, is one that the model never sees.
    ids = {token: number for token, number in tokenizer.vocabulary().items() if number < size}
    kinds = gguf.TokenType
    tokens, types = [f"[PAD{number}]" for number in range(size)], [kinds.UNUSED] * size
    for token, number in ids.items():
        is_byte = model.get("byte_fallback") and len(token) == 6 and token.startswith("<0x")
        tokens[number], types[number] = token, kinds.BYTE if is_byte else kinds.NORMAL
    for added in (added for added in tokenizer.added_tokens if added.id < size):
        types[added.id] = kinds.CONTROL if added.special else kinds.USER_DEFINED

    shared: dict[str, Any] = {"token_list": tokens, "token_types": types}
    for role in ("bos", "eos", "unk", "pad"):
        if (number := ids.get(files.special_tokens.get(f"{role}_token", ""), -1)) >= 0:
            shared[f"{role}_token_id"] = number
    around, start = tokenizer.encode("", add_special_tokens=True), tokenizer.start_ids()
    shared |= {"add_bos_token": bool(start), "add_eos_token": len(around) > len(start)}
    shared |= {"bos_token_id": start[0]} if start else {}
    if files.chat_template:
        shared["chat_template"] = files.chat_template

    merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
    if not model.get("byte_fallback"):
        shared |= {"tokenizer_model": "gpt2", "token_merges": list(map(" ".join, merges))}
        names = splitters_for(definition.get("pre_tokenizer") or {})
        yield from (shared | {"tokenizer_pre": name} for name in names)
        return
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
    scores = [-float(ranks.get(token, len(merges))) for token in tokens]
    shared |= {"tokenizer_model": "llama", "token_scores": scores}
    yield from (shared | {"add_space_prefix": prefixed} for prefixed in (True, False))


def _with_stop_ids(
    vocabulary: Vocabulary, stop_ids: list[int], path: Path, spec: LanguageModel
) -> Vocabulary:
    """Adds the ids that end a reply.

    llama.cpp knows some end tokens by their spelling, so those need none of the few keys.
    """

    def unknown(named: Vocabulary) -> list[int]:
        with loaded(path, spec, named) as theirs:
            return [n for n in stop_ids if not library().llama_vocab_is_eog(theirs, n)]

    if stop_ids:  # Without the key, llama.cpp would stop at a token of its own choice.
        vocabulary = {"eos_token_id": stop_ids[0], **vocabulary}
    missing = unknown(vocabulary)
    others = [n for n in stop_ids if n != vocabulary["eos_token_id"] and n not in missing]
    vocabulary = {**vocabulary, **dict(zip(_END_KEYS, [*missing, *others], strict=False))}
    if missing and unknown(vocabulary):
        raise InputError(
            f"This model ends a reply at {len(stop_ids)} tokens, and a GGUF file cannot make "
            f"llama.cpp stop at all of them. {_ADVICE}"
        )
    return vocabulary


@contextmanager
def loaded(path: Path, spec: LanguageModel, vocabulary: Vocabulary) -> Iterator[Any]:
    """Gives llama.cpp's handle of the vocabulary, or ``None`` if it refuses it."""
    with described(path, spec, vocabulary):
        pass
    llama = library()
    options = llama.llama_model_default_params()
    options.vocab_only = True
    if not (model := llama.llama_model_load_from_file(bytes(path), options)):
        yield None
        return
    try:
        yield llama.llama_model_get_vocab(model)
    finally:
        llama.llama_model_free(model)
