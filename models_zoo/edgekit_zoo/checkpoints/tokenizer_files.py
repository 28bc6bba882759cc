"""A checkpoint's tokenizer, special tokens and chat template, from whichever files hold them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit.errors import InputError
from edgekit.files.text import read_json_object, read_text
from edgekit_zoo.checkpoints.slow_tokenizers import from_merges, from_sentencepiece, metaspace

_VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
TOKENIZER_FILES = (
    *_VOCABULARY_FILES,
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer_config.json",
)


@dataclass(frozen=True)
class TokenizerFiles:
    #: The content of a ``tokenizer.json`` that needs no other file.
    definition: str
    special_tokens: dict[str, str]
    chat_template: str | None


def optional_json(path: Path) -> dict[str, Any]:
    return read_json_object(path) if path.is_file() else {}


def read_tokenizer(*folders: Path) -> TokenizerFiles:
    """Reads a tokenizer's files.

    An adapter's folder comes first, and its base's supplies what that lacks.
    """
    home = next((f for f in folders if any((f / n).is_file() for n in _VOCABULARY_FILES)), None)
    if home is None:
        raise InputError(
            f"{folders[0]} has no tokenizer. Save it there with tokenizer.save_pretrained()."
        )
    settings = optional_json(home / "tokenizer_config.json")
    named = optional_json(home / "special_tokens_map.json")
    # With added_tokens_decoder, tokenizer_config.json is the newer of the two.
    named = named | settings if "added_tokens_decoder" in settings else settings | named
    try:
        contents = {key: _content(value) for key, value in named.items() if key.endswith("_token")}
        special_tokens = {key: content for key, content in contents.items() if content}
        definition = _definition(home, settings, special_tokens)
        _add_missing_tokens(definition, home, settings, set(special_tokens.values()))
        templates = [_chat_template(folder) for folder in folders]
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"The tokenizer files in {home} are damaged: {error!r}.") from error
    # Training leaves these set, and they would cut or pad every prompt without a word.
    definition["truncation"] = definition["padding"] = None
    text = json.dumps(definition, ensure_ascii=False, separators=(",", ":"))
    return TokenizerFiles(text, special_tokens, next(filter(None, templates), None))


def _content(token: Any) -> str | None:
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None


def _definition(folder: Path, settings: dict[str, Any], named: dict[str, str]) -> dict[str, Any]:
    if not (folder / "tokenizer.json").is_file():
        build = from_sentencepiece if (folder / "tokenizer.model").is_file() else from_merges
        return build(folder, settings, named)
    definition = read_json_object(folder / "tokenizer.json")
    normalizers = (definition.get("normalizer") or {}).get("normalizers", [])
    prepends = any(step["type"] == "Prepend" for step in normalizers)
    if prepends and "Llama" in str(settings.get("tokenizer_class")):
        # Older exports put a space after every special token, whatever `legacy` says.
        definition |= {"normalizer": None, "pre_tokenizer": metaspace(settings)}
    return definition


def _add_missing_tokens(
    definition: dict[str, Any], folder: Path, settings: dict[str, Any], special: set[str]
) -> None:
    """Adds the tokens that only the side files mention, as transformers does on loading."""
    added = {token["id"]: token for token in definition.get("added_tokens", [])}
    vocab = definition["model"].get("vocab")
    numbered = {**optional_json(folder / "added_tokens.json")}
    if isinstance(vocab, dict):
        numbered |= {token: vocab[token] for token in special if token in vocab}
    special = special | {_content(t) or "" for t in settings.get("additional_special_tokens") or []}
    unknown = {number: token for token, number in numbered.items() if number not in added}
    listed = {n: {"content": token, "special": token in special} for n, token in unknown.items()}
    listed |= {int(n): token for n, token in (settings.get("added_tokens_decoder") or {}).items()}
    flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
    for number, token in listed.items():
        added[number] = {"id": number, "content": token["content"]}
        added[number] |= {flag: bool(token.get(flag)) for flag in flags}
    definition["added_tokens"] = [added[number] for number in sorted(added)]


def _chat_template(folder: Path) -> str | None:
    if (folder / "chat_template.jinja").is_file():
        return read_text(folder / "chat_template.jinja")
    for name in ("tokenizer_config.json", "chat_template.json"):
        template = optional_json(folder / name).get("chat_template")
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}
        if template:
            return str(template["default"] if isinstance(template, dict) else template)
    return None
