"""Reading text and JSON files as people and their editors save them."""

import codecs
import hashlib
import io
import json
from pathlib import Path
from typing import Any

from edgekit._errors import InputError

MAX_TEXT_BYTES = 256 << 20

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _encoding_of(data: bytes) -> str:
    return next((e for mark, e in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig")


def open_text(path: Path) -> io.TextIOWrapper:
    """For a file that is too long to hold. Bytes that make no character become U+FFFD."""
    try:
        file = path.open("rb")
        return io.TextIOWrapper(file, _encoding_of(file.peek(4)), errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def decode_text(data: bytes, name: str, *, nul_separates: bool = False) -> str:
    """Text with ``\\n`` line ends, from UTF-8 or from any encoding that a BOM announces."""
    try:
        text = data.decode(_encoding_of(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(
            f"{name} is not UTF-8 text (line {line} has the byte "
            f"0x{error.object[error.start]:02x}). Save it as UTF-8."
        ) from error
    if nul_separates:
        text = text.replace("\0", "\n")
    elif "\0" in text:
        raise InputError(f"{name} is not UTF-8 text: it holds NUL bytes. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES, *, nul_separates: bool = False) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes >> 20} MiB.")
    refuse_lfs_pointer(path, data)
    return decode_text(data, str(path), nul_separates=nul_separates)


def refuse_lfs_pointer(path: Path, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer. Run `git lfs pull`.")


def parse_json_object(text: str, name: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except RecursionError as error:
        raise InputError(f"{name} is nested too deeply.") from error
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise InputError(f"{name} must hold a JSON object.")
    return value


def read_json_object(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> dict[str, Any]:
    return parse_json_object(read_text(path, max_bytes), str(path))


def csv_cell(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
