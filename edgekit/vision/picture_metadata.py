"""Taking the metadata out of a picture's file, so that no fault in it can stop the decoder.

Pillow gives up on a file when a comment, a resolution or a colour profile is malformed or large.
So Pillow gets only what decides the pixels, and the orientation and the profile are read here.
"""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

#: The most that a profile or a text may unpack to. A JPEG can hold no larger profile.
MAX_METADATA_BYTES = 16 << 20
MOST_PAGES_COUNTED = 1000

#: Pillow looks for an orientation under these keys of ``Image.info``, besides ``exif``.
_XMP, _EXIF_AS_TEXT = "XML:com.adobe.xmp", "Raw profile type exif"


@dataclass(frozen=True)
class Stripped:
    content: bytes
    #: Returns the orientation and the profile, under the keys of Pillow's ``Image.info``.
    read_info: Callable[[], dict[str, Any]] = dict
    #: The file's pages. ``content`` shows the first of them.
    pages: int = 1


def stripper_for(start: bytes) -> Callable[[bytes], Stripped] | None:
    """Takes a file's first 12 bytes. The other formats' decoders pass over their metadata."""
    return next((strip for mark, strip in _STRIPPERS.items() if re.match(mark, start, re.S)), None)


_PNG_SIGNATURE_BYTES, _PNG_COLOUR_TYPE_AT = 8, 25
#: The lengths that a chunk of transparency may have: for grey, for RGB and for a palette.
_PNG_TRANSPARENCY_BYTES = {b"\0": [2], b"\2": [6], b"\3": range(1, 257)}
_PNG_ANIMATION = (b"acTL", b"fcTL", b"fdAT")
_PNG_TEXTS = (b"tEXt", b"zTXt", b"iTXt")


def _strip_png(content: bytes) -> Stripped:
    """An optional chunk with a wrong checksum is left out, as libpng does it."""
    kept, wanted = bytearray(content[:_PNG_SIGNATURE_BYTES]), dict[str, tuple[bytes, bytes]]()
    colour_type = content[_PNG_COLOUR_TYPE_AT : _PNG_COLOUR_TYPE_AT + 1]
    for chunk in _png_chunks(content):
        kind, data = chunk[4:8], chunk[8:-4]
        if kind[:1].isupper():
            kept += chunk
        elif zlib.crc32(chunk[4:-4]).to_bytes(4, "big") != chunk[-4:]:
            continue
        elif kind in _PNG_ANIMATION or (
            kind == b"tRNS" and len(data) in _PNG_TRANSPARENCY_BYTES.get(colour_type, ())
        ):
            kept += chunk
        elif key := _png_info_key(kind, data):
            wanted.setdefault(key, (kind, data))
    return Stripped(bytes(kept), partial(_png_info, wanted))


def _png_chunks(content: bytes) -> Iterator[bytes]:
    """Yields each chunk with its length, kind and checksum. The last one may be cut short."""
    at = _PNG_SIGNATURE_BYTES
    while (kind := content[at + 4 : at + 8]).isalpha():
        end = at + 12 + int.from_bytes(content[at : at + 4], "big")
        yield content[at:end]
        at = len(content) if kind == b"IEND" else end


def _png_info_key(kind: bytes, data: bytes) -> str | None:
    if kind in _PNG_TEXTS:
        keyword = data.partition(b"\0")[0].decode("latin-1")
        return keyword if keyword in (_XMP, _EXIF_AS_TEXT) else None
    return {b"iCCP": "icc_profile", b"eXIf": "exif"}.get(kind)


def _png_info(chunks: dict[str, tuple[bytes, bytes]]) -> dict[str, Any]:
    info = {}
    for key, (kind, data) in chunks.items():
        with suppress(zlib.error):
            value = _png_value(kind, data)
            info[key] = value.decode("latin-1") if kind in _PNG_TEXTS else value
    return info


def _png_value(kind: bytes, data: bytes) -> bytes:
    """Returns what a chunk holds after its keyword and its flags, unpacked up to the limit."""
    rest = data.partition(b"\0")[2]
    if kind == b"iTXt":
        is_packed, value = rest[:1] == b"\1", rest[2:].split(b"\0", 2)[-1]
    elif kind in (b"iCCP", b"zTXt"):
        is_packed, value = True, rest[1:]
    else:
        is_packed, value = False, data if kind == b"eXIf" else rest
    return zlib.decompressobj().decompress(value, MAX_METADATA_BYTES) if is_packed else value


#: A segment before the pixels: its marker and its length. Any number of 0xFF may pad it.
_JPEG_SEGMENT = re.compile(rb"\xff+([\xc0-\xcf\xdb-\xfe])(..)", re.S)
_JPEG_FIRST_METADATA_MARKER = b"\xe0"
#: JFIF's and Adobe's segments say how the colours are coded, if they are whole.
_JPEG_COLOUR_CODING = re.compile(rb"\xe0..JFIF\0.{9}|\xee..Adobe.{7}", re.S)
_JPEG_EXIF, _JPEG_PROFILE = b"Exif\0\0", b"ICC_PROFILE\0"
_JPEG_XMP = b"http://ns.adobe.com/xap/1.0/\0"


def _strip_jpeg(content: bytes) -> Stripped:
    """The index of a phone's previews and depth maps goes too, which leaves the photo itself."""
    kept, at = bytearray(content[:2]), 2
    found: dict[bytes, list[bytes]] = {_JPEG_EXIF: [], _JPEG_PROFILE: [], _JPEG_XMP: []}
    while segment := _JPEG_SEGMENT.match(content, at):
        end = segment.start(2) + max(int.from_bytes(segment[2], "big"), 2)
        is_metadata = segment[1] >= _JPEG_FIRST_METADATA_MARKER
        if not is_metadata or _JPEG_COLOUR_CODING.match(content, segment.start(1), end):
            kept += content[at:end]
        for mark, pieces in found.items():
            if content.startswith(mark, segment.end(), end):
                pieces.append(content[segment.end() + len(mark) : end])
        at = end
    info = {
        "exif": b"".join(found[_JPEG_EXIF]),
        # Each piece starts with its number and their count.
        "icc_profile": b"".join(piece[2:] for piece in sorted(found[_JPEG_PROFILE])),
        _XMP: b"".join(found[_JPEG_XMP]).decode("latin-1"),
    }
    return Stripped(bytes(kept) + content[at:], lambda: {k: v for k, v in info.items() if v})


_TIFF_NEW_SUBFILE_TYPE, _TIFF_SUBFILE_TYPE, _TIFF_WIDTH = 254, 255, 256
_TIFF_IS_REDUCED_OR_MASK, _TIFF_REDUCED = 0b101, 2
#: The tags that say how the pixels are stored, with the orientation and the colour profile.
_TIFF_PIXEL_TAGS = frozenset(
    {256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 284, 292, 293, 317, 320, 322, 323}
    | {324, 325, 332, 338, 339, 347, *range(512, 522), *range(529, 533), 34675}
)
_TIFF_SHORT, _TIFF_MOST_TAGS = 3, 4096


class _Tiff:
    """The directories of a TIFF or a BigTIFF. Each is a table of tags that describes a picture."""

    def __init__(self, content: bytes) -> None:
        self._content, self._order = content, "<" if content.startswith(b"II") else ">"
        is_big = b"+" in content[2:4]
        self._count = struct.Struct(self._order + ("Q" if is_big else "H"))
        self._offset = struct.Struct(self._order + ("Q" if is_big else "I"))
        #: A tag, the type of its values, their count, and the values or their offset.
        self._entry = struct.Struct(self._order + ("HHQ8s" if is_big else "HHI4s"))

    def directories(self) -> Iterator[tuple[int, list[Any]]]:
        """Yields each directory's offset and entries, until a link leads to no new picture."""
        link, seen = self._offset.size, {0}
        with suppress(struct.error, OverflowError):
            while (at := self._offset.unpack_from(self._content, link)[0]) not in seen:
                seen.add(at)
                count = min(self._count.unpack_from(self._content, at)[0], _TIFF_MOST_TAGS)
                first = at + self._count.size
                link = first + count * self._entry.size
                entries = list(self._entry.iter_unpack(self._content[first:link]))
                if len(seen) > MOST_PAGES_COUNTED + 1 or not self.number(entries, _TIFF_WIDTH):
                    return
                yield at, entries

    def number(self, entries: list[Any], wanted: int) -> int:
        """Returns the value of a tag that is one whole number, or 0 if the tag is absent."""
        for tag, kind, _, value in entries:
            if tag == wanted:
                code = "H" if kind == _TIFF_SHORT else "I" if kind < 16 else self._offset.format[1]
                return int(struct.unpack_from(self._order + code, value)[0])
        return 0

    def with_only(self, at: int, entries: list[Any]) -> bytes:
        """Returns the file with one directory, which has these entries and lies at this offset."""
        table = self._count.pack(len(entries)) + b"".join(self._entry.pack(*e) for e in entries)
        table += self._offset.pack(0)
        size, content = self._offset.size, memoryview(self._content)
        start = content[:size], self._offset.pack(at), content[2 * size : at]
        return b"".join((*start, table, content[at + len(table) :]))


def _strip_tiff(content: bytes) -> Stripped:
    """A thumbnail, a level of a pyramid or a mask is no page, wherever in the file it lies."""
    tiff = _Tiff(content)
    first, pages = None, 0
    for at, entries in tiff.directories():
        is_page = not (
            tiff.number(entries, _TIFF_NEW_SUBFILE_TYPE) & _TIFF_IS_REDUCED_OR_MASK
            or tiff.number(entries, _TIFF_SUBFILE_TYPE) == _TIFF_REDUCED
        )
        if first is None or (is_page and not pages):
            first = at, [entry for entry in entries if entry[0] in _TIFF_PIXEL_TAGS]
        pages += is_page
    return Stripped(tiff.with_only(*first) if first else content, pages=pages)


def _strip_avif(content: bytes) -> Stripped:
    """The EXIF item gets a type that means nothing. An AVIF has its orientation elsewhere."""
    return Stripped(re.sub(rb"(?s)(infe\x02.{7})Exif", rb"\1none", content))


_STRIPPERS = {
    rb"\x89PNG\r\n\x1a\n": _strip_png,
    rb"\xff\xd8\xff": _strip_jpeg,
    rb"II[*+]\0|MM\0[*+]": _strip_tiff,
    rb"....ftypavi[fs]": _strip_avif,
}
