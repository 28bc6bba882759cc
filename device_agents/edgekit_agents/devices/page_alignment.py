"""Whether an APK's native libraries load on phones with 16 KB pages."""

import re
import struct
import zipfile
import zlib
from pathlib import Path
from typing import IO

from edgekit.errors import InputError

PAGE = 16_384

# Only 64-bit processes have such pages.
_LIBRARY = re.compile(r"(?:^|/)(?:lib|jni)/(?:arm64-v8a|x86_64)/[^/]+\.so$")
_ELF_32, _ELF_64 = b"\x7fELF\x01", b"\x7fELF\x02\x01"
_LOAD = 1
_HEADERS_BYTES = 1 << 20


def misaligned(archive: Path) -> dict[str, str]:
    """Returns the reason for each library of an APK, app bundle or AAR that would not load."""
    faults = {}
    try:
        with archive.open("rb") as file, zipfile.ZipFile(file) as zipped:
            for entry in filter(lambda entry: _LIBRARY.search(entry.filename), zipped.infolist()):
                with zipped.open(entry) as library:
                    fault = library_fault(library.read(_HEADERS_BYTES))
                mapped = entry.filename.startswith("lib/") and not entry.compress_type
                if not fault and mapped and _data_offset(file, entry) % PAGE:
                    fault = "it does not start on a 16 KB page of the APK. Run zipalign -P 16."
                if fault:
                    faults[entry.filename] = fault
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{archive} is not an APK that can be read: {error}") from error
    return faults


def library_fault(start: bytes) -> str | None:
    if start.startswith(_ELF_32):  # Code for a DSP, which the system never maps.
        return None
    try:
        offset, size, count = struct.unpack_from("<32xQ14xHH", start)
        headers = [struct.unpack_from("<I44xQ", start, offset + n * size) for n in range(count)]
    except (struct.error, OverflowError):
        headers = []
    alignments = [alignment for kind, alignment in headers if kind == _LOAD]
    if not start.startswith(_ELF_64) or not alignments:
        return "it is not a library."
    if min(alignments) < PAGE:
        return (
            f"it is aligned to {min(alignments) / 1024:g} KB. Link it with -z max-page-size={PAGE}."
        )
    return None


def _data_offset(file: IO[bytes], entry: zipfile.ZipInfo) -> int:
    """The padding is in the entry's own header, which the directory does not repeat."""
    file.seek(entry.header_offset)
    header = struct.Struct("<26xHH")
    return int(entry.header_offset + header.size + sum(header.unpack(file.read(header.size))))
