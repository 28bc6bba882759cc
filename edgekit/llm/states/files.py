"""A sequence and its cache as a file, which docs/reference/bundle.md describes."""

import hashlib
import struct
import zlib
from pathlib import Path

import numpy as np

from edgekit.bundle.folder import Bundle
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.files.writing import FileKind, replacing
from edgekit.llm.decoders.chunked import ChunkedDecoder, Saved
from edgekit.llm.decoders.prefix_cache import PrefixCache

_MARK, _PLAIN, _WITH_SNAPSHOTS = b"edgekitS", 1, 2
_MOST_SNAPSHOTS = 2
_HEADER, _CHECKSUM = struct.Struct("<8sII64s"), struct.Struct("<I")
STATE_FILE = FileKind("a saved state", (".state",), b"^" + _MARK, is_private=True)


def identity_of(bundle: Bundle) -> bytes:
    """Returns what a state file calls the bundle. Only its decoder counts."""
    files = bundle.decoder.part_for("decode").files
    hashes = "".join(bundle.manifest.files[name].sha256 for name in files)
    return hashlib.sha256(hashes.encode()).hexdigest().encode()


def write_state(path: Path, cache: PrefixCache, identity: bytes, prompt_length: int) -> int:
    """Returns the number of tokens that it saved.

    A prompt that comes again computes its last token, for which a recurrent state must go back by
    one. The file has that earlier state, for the whole sequence and for the prompt in it.
    """
    if not (keys := cache.keys):
        raise InputError("The model holds no tokens yet. Give `prompt=`, or generate first.")
    if min(keys) < 0:
        raise InputError(
            "A state with pictures cannot be saved. Give `prompt=` the text before them."
        )
    snapshots = cache.saver.snapshots_after(
        {end - 1 for end in (prompt_length, len(keys)) if 1 < end <= len(keys)}
    )
    header = _HEADER.pack(_MARK, _WITH_SNAPSHOTS if snapshots else _PLAIN, len(keys), identity)
    pieces = [np.frombuffer(header, np.uint8), np.array(keys, "<i4"), cache.save().data]
    for seen, state in snapshots.items():
        pieces += [np.array([seen], "<u4"), state]
    with replacing(path, STATE_FILE) as file:
        checksum = 0
        for piece in pieces:
            file.write(piece.data)
            checksum = zlib.crc32(piece.data, checksum)
        file.write(_CHECKSUM.pack(checksum))
    return len(keys)


def read_state(path: Path, decoder: ChunkedDecoder, identity: bytes) -> tuple[list[int], Saved]:
    """Returns a file's token ids, and what the decoder needs to restore them."""
    if not path.is_file():
        raise InputError(f"There is no state file {path}.")
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        mark, version, tokens, saved_from = _HEADER.unpack(header.ljust(_HEADER.size))
        if mark != _MARK:
            raise InputError(f"{path} is not a state that edgekit saved.")
        if version not in (_PLAIN, _WITH_SNAPSHOTS):
            raise InputError(f"{path} has format version {version}. Upgrade edgekit.")
        if saved_from != identity:
            raise InputError(f"{path} was saved from another bundle. Save it again from this one.")
        if tokens > decoder.capacity:
            raise InputError(
                f"{path} has {tokens} tokens. Load the bundle with a larger `context=`."
            )
        size = 4 * tokens + decoder.saved_bytes(tokens)
        state_bytes = sum(state.nbytes for state in decoder.states())
        has_snapshots = version == _WITH_SNAPSHOTS and state_bytes > 0
        most = size + has_snapshots * _MOST_SNAPSHOTS * (4 + state_bytes)
        content = np.fromfile(file, np.uint8, min(most + _CHECKSUM.size + 1, path.stat().st_size))
    body, checksum = content[: -_CHECKSUM.size], content[-_CHECKSUM.size :].tobytes()
    is_whole = size <= body.size <= most and (body.size - size) % (4 + state_bytes) == 0
    snapshots = _snapshots(body[size:], state_bytes) if is_whole else {}
    is_whole = is_whole and all(0 < seen < tokens for seen in snapshots)
    if not is_whole or checksum != _CHECKSUM.pack(zlib.crc32(body.data, zlib.crc32(header))):
        raise InputError(f"{path} is damaged. Save it again.")
    ids = body[: 4 * tokens].view("<u4")
    if ids.max(initial=0) >= decoder.vocab_size:
        raise InputError(f"{path} has a token id outside the vocabulary.")
    return ids.tolist(), Saved(body[4 * tokens : size], snapshots)


def _snapshots(content: Array, state_bytes: int) -> dict[int, Array]:
    """Returns copies, which do not keep the whole file in memory."""
    records = content.reshape(-1, 4 + state_bytes)
    return {int.from_bytes(r[:4].tobytes(), "little"): r[4:].copy() for r in records}
