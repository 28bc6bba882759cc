"""No page of a picture's file is lost, and no metadata hides its pixels.

All samples are model-written.
"""

import io
import struct
import zlib
from contextlib import suppress

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin, TiffImagePlugin

import edgekit
from edgekit.vision.pictures import open_picture, pixels_to_decode
from edgekit_zoo.vision.drawings import drawing
from tests.support import graphs, profiles
from tests.support.tools import cli_json

PHOTO, OTHER = (drawing(seed).resize((24, 16)) for seed in (0, 1))
MEGABYTE = 1 << 20


@pytest.fixture(scope="module")
def copier(tmp_path_factory):
    """A bundle whose result is the picture that it was given."""
    folder, shape = tmp_path_factory.mktemp("copier"), "float[1, 3, 16, 16]"
    source = graphs.save(folder / "m.onnx", f"({shape} x) => ({shape} y) {{ y = Relu (x) }}")
    return edgekit.convert(source, output=folder / "b", preprocess="unit", quant="f32").bundle


@pytest.fixture(scope="module")
def read(copier):
    return edgekit.load(copier).predict


def encoded(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def decoded(content):
    return Image.open(io.BytesIO(content)).convert("RGB").tobytes()


def heic(*pictures, **options):
    made = pillow_heif.from_pillow(pictures[0])
    for picture in pictures[1:]:
        made.add_from_pillow(picture)
    made.save(file := io.BytesIO(), **options)
    return file.getvalue()


def tiff(*pages, **options):
    """Each page is a picture and its tags."""
    with TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as writer:
        for picture, tags in pages:
            picture.save(writer, "TIFF", tiffinfo=tags, **options)
            writer.newFrame()
        return file.getvalue()


def two_frames(kind, **options):
    return encoded(PHOTO, kind, save_all=True, append_images=[OTHER], **options)


SEVERAL = {
    "tiff": (tiff((PHOTO, {}), (OTHER, {}), (PHOTO, {})), "3 pages"),
    "fax": (tiff(*[(PHOTO.convert("1"), {254: 2})] * 2, compression="group4"), "2 pages"),
    "big tiff": (two_frames("TIFF", big_tiff=True), "2 pages"),
    "after a thumbnail": (tiff((PHOTO, {}), (PHOTO.reduce(4), {254: 1}), (OTHER, {})), "2 pages"),
    **{kind: (two_frames(kind), "several frames") for kind in ("GIF", "PNG", "WEBP", "AVIF")},
    "burst": (heic(PHOTO, OTHER), "several frames"),
    "sequence": (heic(PHOTO).replace(b"ftypheic", b"ftyphevc"), "several frames"),
}


@pytest.mark.parametrize("kind", SEVERAL)
def test_a_file_of_several_pictures_gets_a_message(copier, kind, tmp_path):
    content, cause = SEVERAL[kind]
    (path := tmp_path / "scan").write_bytes(content)
    assert (
        f"scan has {cause}" in cli_json("run", copier, path, "-o", tmp_path, exit_code=2)["error"]
    )


def test_each_page_is_read_when_it_is_given_by_itself(read):
    with Image.open(io.BytesIO(SEVERAL["tiff"][0])) as pages:
        pages.seek(1)
        assert read(pages) == OTHER


@pytest.mark.parametrize(
    "content",
    [
        two_frames("MPO", quality=100, subsampling=0),
        tiff((PHOTO, {}), (PHOTO.reduce(4), {254: 1})),
        tiff((PHOTO.reduce(4), {254: 1}), (PHOTO, {}), compression="tiff_lzw"),
        tiff((PHOTO, {}), (PHOTO.reduce(2), {255: 2}), (PHOTO.convert("1"), {254: 4})),
        heic(PHOTO, quality=-1, chroma=444, thumbnails=[8]),
    ],
    ids=["mpo", "thumbnail last", "thumbnail first", "pyramid and mask", "heic"],
)
def test_a_preview_is_no_second_picture(read, content):
    assert np.abs(np.asarray(read(content), int) - np.asarray(PHOTO)).max() < 6


def chunk(kind, data, checksum=None):
    checksum = zlib.crc32(kind + data) if checksum is None else checksum
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)


def png_with(extra, at, picture=PHOTO):
    content = encoded(picture)
    return content[:at] + extra + content[at:]


AFTER_HEADER, BEFORE_END = 33, -12
LARGE = zlib.compress(bytes(3 * MEGABYTE // 2))
ODD_CHUNKS = {
    "large profile": chunk(b"iCCP", b"p\0\0" + LARGE),
    "profile beyond the limit": chunk(b"iCCP", b"p\0\0" + zlib.compress(bytes(40 * MEGABYTE))),
    "profile without a name": chunk(b"iCCP", b""),
    "profile packed in an unknown way": chunk(b"iCCP", b"p\0\7noise"),
    "large text": chunk(b"zTXt", b"workflow\0\0" + LARGE),
    "large xmp": chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + LARGE),
    "much text": chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(MEGABYTE - 1))) * 70,
    "wrong checksum": chunk(b"tEXt", b"Title\0a", checksum=1),
    "text named as a setting": chunk(b"tEXt", b"transparency\0no")
    + chunk(b"tEXt", b"interlace\0x"),
    "short resolution": chunk(b"pHYs", b"\1") + chunk(b"gAMA", b"") + chunk(b"tRNS", b"\0"),
    "bad exif": chunk(b"eXIf", b"noise") + chunk(b"tEXt", b"Raw profile type exif\0noise"),
}


@pytest.mark.parametrize("at", [AFTER_HEADER, BEFORE_END])
@pytest.mark.parametrize("odd", ODD_CHUNKS)
def test_odd_chunks_leave_a_png_readable(read, odd, at):
    assert read(png_with(ODD_CHUNKS[odd], at)) == PHOTO


def test_a_large_profile_is_applied(read):
    profile = profiles.profile("p3").ljust(3 * MEGABYTE // 2, b"\0")
    for kind in ("PNG", "JPEG", "TIFF"):
        made = read(encoded(Image.new("RGB", (4, 4), profiles.IN_P3), kind, icc_profile=profile))
        assert made.getpixel((0, 0)) == pytest.approx(profiles.in_srgb("p3", profiles.IN_P3), abs=3)


def test_the_orientation_is_found_wherever_it_is_kept(read):
    (exif := Image.Exif())[0x0112] = 6
    xmp = '<x tiff:Orientation="6"/>' + " " * 2 * MEGABYTE
    as_xmp, as_text = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    as_xmp.add_itxt("XML:com.adobe.xmp", xmp, zip=True)
    as_text.add_text("Raw profile type exif", f"\nexif\n9\n{exif.tobytes().hex()}", zip=True)
    files = [encoded(PHOTO, kind, exif=exif) for kind in ("PNG", "JPEG", "TIFF", "WEBP", "AVIF")]
    files += [encoded(PHOTO, pnginfo=info) for info in (as_xmp, as_text)]
    files += [encoded(PHOTO, "JPEG", xmp=xmp.strip().encode())]
    assert [read(content).size for content in files] == [(16, 24)] * len(files)


@pytest.mark.parametrize(
    ("marker", "data"),
    [
        (0xE0, b"JFIF\0"),
        (0xEE, b"Adobe"),
        (0xE2, b"ICC_PROFILE\0"),
        (0xED, b"Photoshop 3.0\08BIM\4\4"),
        (0xE2, b"MPF\0II*\0\x08\0\0\0\1\0\1\xb0\4\0\1\0\0\0\2\0\0\0\0\0\0\0"),
    ],
)
def test_odd_segments_leave_a_jpeg_readable(read, marker, data):
    plain = encoded(PHOTO, "JPEG")
    segment = struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data
    assert read(plain[:2] + segment + plain[2:]).tobytes() == decoded(plain)


@pytest.mark.parametrize("tag", [270, 282, 700, 34665, 34675, 34853])
@pytest.mark.parametrize("entry", [(2, 3, 0x3237), (2, 99, 1 << 30), (9, 1, 0xFFFFFFFF)], ids=str)
def test_odd_tags_leave_a_tiff_readable(read, tag, entry):
    plain = encoded(PHOTO, "TIFF", resolution_unit=3, y_resolution=72)
    [count] = struct.unpack_from("<H", plain, 8)
    entries = [*struct.iter_unpack("<HHII", plain[10 : 10 + 12 * count]), (tag, *entry)]
    table = b"".join(struct.pack("<HHII", *each) for each in sorted(entries))
    directory = struct.pack("<H", count + 1) + table + b"\xff" * 4  # The link leads nowhere.
    assert read(plain[:4] + struct.pack("<I", len(plain)) + plain[8:] + directory) == PHOTO


@pytest.mark.parametrize("kind", ["AVIF", "WEBP"])
def test_bad_exif_leaves_other_formats_readable(read, kind):
    (exif := Image.Exif())[0x010F] = "Maker"
    plain = encoded(PHOTO, kind, exif=exif)
    assert b"MM\0*" in plain and read(plain.replace(b"MM\0*", b"????")).tobytes() == decoded(plain)


def test_limits_and_damage_are_still_seen_behind_odd_metadata(read):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0))
    odd = png_with(ODD_CHUNKS["large profile"], AFTER_HEADER)
    enormous = odd[:8] + header + odd[AFTER_HEADER:]
    assert pixels_to_decode(enormous) == 20_000**2
    for content, cause in (
        (enormous, "the limit is"),
        (odd[:-200], "damaged"),
        (odd[:20], "damaged"),
    ):
        with pytest.raises(edgekit.InputError, match=cause):
            read(content)


@given(st.from_regex(rb"[a-z][a-zA-Z]{3}", fullmatch=True), st.binary(max_size=30), st.booleans())
def test_no_optional_chunk_changes_the_pixels(kind, data, is_last):
    odd = png_with(chunk(kind, data), BEFORE_END if is_last else AFTER_HEADER)
    assert kind in (b"tRNS", b"acTL", b"fcTL", b"fdAT") or open_picture(odd) == PHOTO


@given(
    st.sampled_from([encoded(PHOTO, kind) for kind in ("PNG", "JPEG", "TIFF")]),
    st.dictionaries(st.integers(4, 140), st.sampled_from([0, 1, 8, 0xE1, 255]), max_size=3),
    st.integers(5, 2000),
)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_header_gives_a_picture_or_an_input_error(content, changes, length):
    damaged = bytes(changes.get(at, byte) for at, byte in enumerate(content[:length]))
    with suppress(edgekit.InputError):
        assert pixels_to_decode(damaged) > MEGABYTE or open_picture(damaged).mode == "RGB"
