"""One face for the ``tokenizers`` library, before and after its 1.0 API."""

from collections.abc import Sequence

import tokenizers

from edgekit._errors import InputError


class Tokenizer:
    def __init__(self, definition: str, name: str) -> None:
        """``definition`` is the content of a ``tokenizer.json``."""
        try:
            loaded = tokenizers.Tokenizer.from_str(definition)
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # The library raises the bare base class.
            raise InputError(f"{name} is not a usable tokenizer: {error}") from error

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"The text is not valid Unicode at character {error.start}. Pass it as UTF-8."
            ) from error
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=True))

    def vocabulary(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    def start_ids(self) -> list[int]:
        """What this tokenizer puts before every text: a BOS token, or nothing."""
        plain, marked = self.encode("a"), self.encode("a", add_special_tokens=True)
        return marked[: marked.index(plain[0])] if plain else marked[:1]
