"""The sections of a ``.litertlm`` file."""

import zlib
from dataclasses import dataclass
from pathlib import Path

from edgekit.errors import InputError
from edgekit.files.models.flat_tables import FlatTable, damaged, mapped

MAX_TOKENIZER_BYTES = 256 << 20

_HEADER_START = 32
# From litertlm_header_schema.fbs.
_MODEL, _TOKENIZER = 3, 6
_STRING_VALUE = 9
_DECODER = "tf_lite_prefill_decode"


@dataclass(frozen=True)
class Section:
    kind: int
    begin: int
    end: int
    #: What a model is for, such as embedding tokens.
    model_type: str


def sections(path: Path) -> list[Section]:
    with mapped(path) as data:
        found = list(map(_section, FlatTable.root(data, _HEADER_START).table(1).tables(0)))
        if any(not section.begin <= section.end <= len(data) for section in found):
            raise damaged(path, "it ends before its sections do")
        return found


def _section(entry: FlatTable) -> Section:
    texts = (item for item in entry.tables(0) if item.number(1, "B") == _STRING_VALUE)
    kind = next((item.table(2).text(0) for item in texts if item.text(0) == "model_type"), _DECODER)
    return Section(entry.number(3, "B"), entry.number(1, "Q"), entry.number(2, "Q"), kind.lower())


def _content(path: Path, section: Section) -> bytes:
    with mapped(path) as data:
        return data[section.begin : section.end]


def decoder_of(path: Path) -> bytes:
    """Returns the ``.tflite`` file that has the signatures for prefill and decode."""
    for section in sections(path):
        if (section.kind, section.model_type) == (_MODEL, _DECODER):
            return _content(path, section)
    raise InputError(f"{path} holds no language model that the CPU can run.")


def tokenizer_of(path: Path) -> str | None:
    """Returns the file's ``tokenizer.json``. A file may have a SentencePiece model instead."""
    for section in (section for section in sections(path) if section.kind == _TOKENIZER):
        packed = _content(path, section)[8:]  # The unpacked size comes first.
        try:
            return zlib.decompressobj().decompress(packed, MAX_TOKENIZER_BYTES).decode()
        except (zlib.error, UnicodeDecodeError) as error:
            raise damaged(path, "its tokenizer cannot be unpacked") from error
    return None
