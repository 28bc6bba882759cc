"""Byte-level vocabularies, which spell each byte as one printable character."""

import json

from edgekit.errors import InputError
from edgekit_zoo.checkpoints.tokenizer.tokenizer_classes import Json

#: These bytes are spelled as themselves, and the others as the characters from U+0100 on.
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_RESPELLED = {byte: 0x100 + n for n, byte in enumerate(sorted(set(range(256)) - _PRINTABLE))}
_ALPHABET = set(map(chr, [*_PRINTABLE, *_RESPELLED.values()]))


def refuse_twins(definition: Json) -> None:
    """Refuses a token that is there both as plain text and spelled in bytes.

    The tokenizer of apps takes the two for one, and would give another id than Python's.
    """
    vocabulary = definition["model"].get("vocab", ())
    if '"ByteLevel"' not in json.dumps(definition.get("pre_tokenizer")):
        return
    added = {token["content"] for token in definition["added_tokens"]}
    for token in vocabulary if isinstance(vocabulary, dict) else ():
        if _ALPHABET.issuperset(token) or token in added:
            continue
        if (twin := token.encode().decode("latin-1").translate(_RESPELLED)) in vocabulary:
            raise InputError(
                f"The tokenizer has {token!a} twice, as the ids {vocabulary[token]} and "
                f"{vocabulary[twin]}, and an app would take the wrong one. Rename the first in "
                "tokenizer.json: no text leads to it."
            )
