"""Keeping a tied embedding once in a ``.pte`` file.

The lookup's table is among the program's constants, and the delegate has the head's in a segment of
its own. ExecuTorch's writer cannot share them, but its format lets one segment lie inside another.
"""

import struct
from pathlib import Path

from edgekit.files.models.flat_tables import FlatTable

# From program.fbs, and the extended header that follows the file's first eight bytes.
_SEGMENTS, _OFFSET, _SIZE = 4, 0, 1
_SEGMENTS_START_AT, _SEGMENTS_SIZE_AT = 24, 32
_ALIGNMENT = 128


def store_once(path: Path, table: bytes) -> None:
    """Leaves the file as it is if no segment repeats the table."""
    data = bytearray(path.read_bytes())
    start, size = struct.unpack_from("<QQ", data, _SEGMENTS_START_AT)
    segments = FlatTable.root(data).tables(_SEGMENTS)
    offsets = [segment.number(_OFFSET, "Q") for segment in segments]
    constants_end = start + segments[0].number(_SIZE, "Q")
    sized = (
        o for o, s in zip(offsets, segments, strict=True) if s.number(_SIZE, "Q") == len(table)
    )
    repeated = next((o for o in sized if o and data.startswith(table, start + o)), None)
    if repeated is None or (kept := data.find(table, start, constants_end)) < 0:
        return
    removed = len(table) - len(table) % _ALIGNMENT
    for segment, offset in zip(segments, offsets, strict=True):
        if offset >= repeated and (place := segment.place(_OFFSET)):
            struct.pack_into(
                "<Q", data, place, kept - start if offset == repeated else offset - removed
            )
    struct.pack_into("<Q", data, _SEGMENTS_SIZE_AT, size - removed)
    with path.open("wb") as file, memoryview(data) as view:
        file.write(view[: start + repeated])
        file.write(view[start + repeated + removed :])
