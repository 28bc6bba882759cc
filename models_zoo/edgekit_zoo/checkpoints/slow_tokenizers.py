"""``tokenizer.json`` definitions for checkpoints that were saved without one."""

from pathlib import Path
from typing import Any

from edgekit.errors import InputError
from edgekit.files.text import read_json_object, read_text

_SPACE = "\u2581"
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def _family(folder: Path, settings: dict[str, Any], known: tuple[str, ...]) -> str:
    """Without tokenizer.json, only the class says how text is split into words."""
    name = str(settings.get("tokenizer_class"))
    family = name.removesuffix("Fast").removesuffix("Tokenizer")
    if family not in known:
        raise InputError(
            f"{folder} has no tokenizer.json, and tokenizer_class {name} cannot be rebuilt "
            "without it. Load it with AutoTokenizer and call save_pretrained()."
        )
    return family


def metaspace(settings: dict[str, Any]) -> dict[str, Any]:
    scheme = "always" if settings.get("legacy") else "first"
    if settings.get("add_prefix_space") is False:
        scheme = "never"
    return {"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": scheme, "split": False}


def from_merges(folder: Path, settings: dict[str, Any], named: dict[str, str]) -> dict[str, Any]:
    """Builds byte-level BPE, from vocab.json and merges.txt."""
    is_qwen = _family(folder, settings, ("GPT2", "Qwen2")) == "Qwen2"
    vocab = read_json_object(folder / "vocab.json")
    lines = read_text(folder / "merges.txt").split("\n")
    to_bytes = {
        "type": "ByteLevel",
        "add_prefix_space": bool(settings.get("add_prefix_space")),
        "trim_offsets": False,
        "use_regex": not is_qwen,
    }
    split = {
        "type": "Split",
        "pattern": {"Regex": _QWEN_WORDS},
        "behavior": "Isolated",
        "invert": False,
    }
    return {
        "version": "1.0",
        "normalizer": {"type": "NFC"} if is_qwen else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, to_bytes]}
        if is_qwen
        else to_bytes,
        "post_processor": _leading(named["bos_token"], vocab)
        if settings.get("add_bos_token")
        else None,
        "decoder": to_bytes,
        "model": {
            "type": "BPE",
            "vocab": vocab,
            "merges": [
                line.split(" ") for line in lines if line and not line.startswith("#version")
            ],
        },
    }


def from_sentencepiece(
    folder: Path, settings: dict[str, Any], named: dict[str, str]
) -> dict[str, Any]:
    """Builds BPE with byte fallback, from tokenizer.model."""
    import sentencepiece

    if _family(folder, settings, ("Llama", "Gemma")) == "Gemma":
        settings = {**settings, "add_prefix_space": False}
    path = folder / "tokenizer.model"
    try:
        model = sentencepiece.SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError) as error:
        raise InputError(f"{path} is not a SentencePiece model: {error}") from error
    vocab = {model.id_to_piece(number): number for number in range(model.get_piece_size())}
    # SentencePiece joins whichever neighbours make the best-scored piece.
    ranked = sorted(
        (-model.get_score(number), vocab[piece[:cut]], vocab[piece[cut:]], piece[:cut], piece[cut:])
        for piece, number in vocab.items()
        for cut in range(1, len(piece))
        if piece[:cut] in vocab and piece[cut:] in vocab
    )
    spaces = metaspace(settings)
    decoders: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if spaces["prepend_scheme"] != "never":
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    bos = named.get("bos_token") if settings.get("add_bos_token", True) else None
    return {
        "version": "1.0",
        "pre_tokenizer": spaces,
        "post_processor": _leading(bos, vocab) if bos else None,
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {
            "type": "BPE",
            "unk_token": model.id_to_piece(model.unk_id()),
            "fuse_unk": True,
            "byte_fallback": True,
            "vocab": vocab,
            "merges": [[left, right] for *_, left, right in ranked],
        },
    }


def _leading(token: str, vocab: dict[str, Any]) -> dict[str, Any]:
    """Returns a post-processor that puts ``token`` before each text."""
    start = {"SpecialToken": {"id": token, "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [start, first],
        "pair": [start, first, start, second],
        "special_tokens": {token: {"id": token, "ids": [vocab[token]], "tokens": [token]}},
    }
