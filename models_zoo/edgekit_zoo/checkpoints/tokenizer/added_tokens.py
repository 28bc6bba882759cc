"""The special and added tokens of a tokenizer, which up to four of its files list."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit.files.text import optional_json
from edgekit_zoo.checkpoints.tokenizer.tokenizer_classes import Json, TokenizerClass

_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"


@dataclass(frozen=True)
class Tokens:
    #: By role, such as ``eos_token``, the spelling of a special token.
    named: dict[str, str]
    #: The ``added_tokens`` of a ``tokenizer.json``.
    added: list[Json]
    #: The id of every token.
    ids: dict[str, int]


def read_tokens(
    folder: Path, settings: Json, definition: Json, builder: TokenizerClass | None
) -> Tokens:
    """Merges the lists as transformers does.

    ``builder`` is the class that rebuilds the tokenizer, if there is one.
    """
    in_file = {token["id"]: token for token in definition.get("added_tokens") or []}
    if "added_tokens_decoder" in settings:  # The older files are then not read.
        older: Json = {}
        listed = {int(n): token for n, token in settings["added_tokens_decoder"].items()}
    else:
        older = optional_json(folder / "special_tokens_map.json")
        listed = _of_older_file(folder, settings, older) | in_file
    kept, defaults = ({}, builder.defaults) if builder else (in_file, {})
    tokens = {each[n]["content"]: each[n] for each in (kept, listed) for n in sorted(each)}

    vocab = definition["model"]["vocab"]
    ids = dict(vocab) if isinstance(vocab, dict) else {s: n for n, (s, _) in enumerate(vocab)}
    roles, others = _special_tokens(settings, older)
    # A default that the vocabulary lacks would get an id that the model has never seen.
    usual = {role: s for role, s in defaults.items() if s in ids or s in tokens}
    roles = {role: token for role, token in (usual | roles).items() if _content(token)}
    for token in (*roles.values(), *others):
        flags = token if isinstance(token, dict) else {}
        tokens.setdefault(_content(token), flags | {"special": True})
        if builder and builder.resets_flags:
            tokens[_content(token)] = {"special": True}

    named = {role: _content(token) for role, token in roles.items()}
    special = {token["content"] for token in kept.values() if token.get("special")}
    special |= {token["content"] for token in listed.values()} & set(named.values())
    added = []
    for spelling, token in tokens.items():
        flags = {"normalized": not token.get("special")} | token
        flags |= {"special": True} if spelling in special else {}
        # The stated id does not count: a token that is not in the vocabulary takes the next one.
        entry = {"id": ids.setdefault(spelling, len(ids)), "content": spelling}
        added.append(entry | {flag: bool(flags.get(flag)) for flag in _FLAGS})
    return Tokens(named, sorted(added, key=lambda token: token["id"]), ids)


def _of_older_file(folder: Path, settings: Json, older: Json) -> dict[int, Json]:
    """Returns the tokens of ``added_tokens.json``, which has no flags, by their ids."""
    roles, others = _special_tokens(settings, older | {"additional_special_tokens": None})
    special = {_content(token) for token in (*roles.values(), *others)}
    numbered = optional_json(folder / "added_tokens.json")
    return {number: {"content": s, "special": s in special} for s, number in numbered.items()}


def _special_tokens(settings: Json, older: Json) -> tuple[Json, list[Any]]:
    """Returns the special tokens that have a role, and the others."""
    both = settings | older
    order = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
    order += [key for key in both if key.endswith("_token")]
    roles = {key: both[key] for key in order if isinstance(both.get(key, 0), str | dict | None)}
    others: list[Any] = []
    for source in (settings, older):
        extra = source.get("extra_special_tokens")
        if not extra and not others:
            extra = source.get("additional_special_tokens")
        if isinstance(extra, dict):
            roles |= extra
        else:
            others += extra or []
    return roles, list(filter(_content, others))


def _content(token: Any) -> str:
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else ""
