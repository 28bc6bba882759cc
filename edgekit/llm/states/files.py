"""A sequence and its cache as a file, which docs/reference/bundle.md describes."""

import hashlib
import struct
import zlib
from pathlib import Path

import numpy as np

from edgekit.bundle.folder import Bundle
from edgekit.errors import InputError
from edgekit.files.writing import FileKind, replacing
from edgekit.llm.decoders.chunked import Saved
from edgekit.llm.decoders.prefix_cache import PrefixCache

_MARK, _VERSION = b"edgekitS", 1
_HEADER, _CHECKSUM = struct.Struct("<8sII64s"), struct.Struct("<I")
STATE_FILE = FileKind("a saved state", (".state",), b"^" + _MARK)


def identity_of(bundle: Bundle) -> bytes:
    """Returns what a state file calls the bundle. Only its decoder counts."""
    files = bundle.decoder.part_for("decode").files
    hashes = "".join(bundle.manifest.files[name].sha256 for name in files)
    return hashlib.sha256(hashes.encode()).hexdigest().encode()


def write_state(path: Path, cache: PrefixCache, identity: bytes) -> int:
    """Returns the number of tokens that it saved."""
    if not (keys := cache.keys):
        raise InputError("The model holds no tokens yet. Give `prompt=`, or generate first.")
    if min(keys) < 0:
        raise InputError(
            "A state with pictures cannot be saved. Give `prompt=` the text before them."
        )
    header = _HEADER.pack(_MARK, _VERSION, len(keys), identity) + np.array(keys, "<i4").tobytes()
    data = cache.save().data.data
    with replacing(path, STATE_FILE) as file:
        file.writelines([header, data, _CHECKSUM.pack(zlib.crc32(data, zlib.crc32(header)))])
    return len(keys)


def read_state(path: Path, cache: PrefixCache, identity: bytes) -> int:
    """Returns the number of tokens that it loaded. If it raises, nothing has changed."""
    decoder = cache.saver
    if not path.is_file():
        raise InputError(f"There is no state file {path}.")
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        mark, version, tokens, saved_from = _HEADER.unpack(header.ljust(_HEADER.size))
        if mark != _MARK:
            raise InputError(f"{path} is not a state that edgekit saved.")
        if version != _VERSION:
            raise InputError(f"{path} has format version {version}. Upgrade edgekit.")
        if saved_from != identity:
            raise InputError(f"{path} was saved from another bundle. Save it again from this one.")
        if tokens > decoder.capacity:
            raise InputError(
                f"{path} has {tokens} tokens. Load the bundle with a larger `context=`."
            )
        size = 4 * tokens + decoder.saved_bytes(tokens)
        content = np.fromfile(file, np.uint8, size + _CHECKSUM.size + 1)
    body, checksum = content[:size], content[size:].tobytes()
    if checksum != _CHECKSUM.pack(zlib.crc32(body.data, zlib.crc32(header))):
        raise InputError(f"{path} is damaged. Save it again.")
    ids = body[: 4 * tokens].view("<u4")
    if ids.max(initial=0) >= decoder.vocab_size:
        raise InputError(f"{path} has a token id outside the vocabulary.")
    cache.restore(ids.tolist(), Saved(body[4 * tokens :]))
    return int(tokens)
