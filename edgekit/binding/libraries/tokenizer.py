"""One face for the ``tokenizers`` library, before and after its 1.0 API."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tokenizers

from edgekit.errors import InputError

_MOST_IDS = 1 << 22


@dataclass(frozen=True)
class AddedToken:
    """A token that is looked for in a text before the text is split into words."""

    id: int
    spelling: str
    special: bool


class Tokenizer:
    def __init__(self, definition: str, name: str) -> None:
        """``definition`` is the content of a ``tokenizer.json``."""
        try:
            loaded = tokenizers.Tokenizer.from_str(definition)
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # The library raises the bare base class.
            raise InputError(f"{name} is not a usable tokenizer: {error}") from error
        self._definition, self._name = definition.encode(), name
        listed = _part_of(definition, "added_tokens") or []
        named = ((token["content"], token["special"]) for token in listed if token["content"])
        self.added_tokens = [AddedToken(self.id_of(s) or 0, s, special) for s, special in named]

    @property
    def definition(self) -> str:
        return self._definition.decode()

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        check_unicode(text)
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=True))

    def id_of(self, spelling: str) -> int | None:
        found: int | None = self._tokenizer.token_to_id(spelling)
        return found

    def vocabulary(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    def spellings(self) -> list[str | None]:
        """Returns the token of each id up to the highest."""
        count = max(self.vocabulary().values(), default=-1) + 1
        if count > _MOST_IDS:
            raise InputError(f"{self._name} has an id above the limit of {_MOST_IDS:,}.")
        return list(map(self._tokenizer.id_to_token, range(count)))

    def decoder(self) -> Any:
        return _part_of(self.definition, "decoder")

    def start_ids(self) -> list[int]:
        """Returns what this tokenizer puts before every text: a BOS token, or nothing."""
        plain, marked = self.encode("a"), self.encode("a", add_special_tokens=True)
        return marked[: marked.index(plain[0])] if plain else marked[:1]

    def respelled(self, spellings: Mapping[str, str]) -> "Tokenizer":
        """Returns a copy whose added tokens have these other spellings, and may have other ids."""
        definition = json.loads(self._definition)
        for token in definition["added_tokens"]:
            token["content"] = spellings.get(token["content"], token["content"])
        return Tokenizer(json.dumps(definition), self._name)


def _part_of(definition: str, key: str) -> Any:
    """Reading one list or object is a thousand times quicker than reading the whole file."""
    found = re.search(rf'"{key}"\s*:\s*(?=[\[{{])', definition)
    return json.JSONDecoder().raw_decode(definition, found.end())[0] if found else None


def check_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"The text is not valid Unicode at character {error.start}. Pass it as UTF-8."
        ) from error
