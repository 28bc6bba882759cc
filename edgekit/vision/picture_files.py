"""Saving the pictures that models make."""

from pathlib import Path

from PIL import ExifTags, Image

from edgekit.errors import InputError
from edgekit.files.writing import SIGNATURE, FileKind, replacing

PICTURE = FileKind("a picture", (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".gif", ".bmp"))

_QUALITY = 95
#: By format, the most pixels along a side. The other formats hold any picture that can be opened.
_LONGEST_SIDES = {"WEBP": 16_383, "JPEG": 65_500, "GIF": 65_535}
_WITHOUT_ALPHA = ("JPEG", "BMP")


def check_storable(path: Path, size: tuple[int, int], mode: str, kind: FileKind = PICTURE) -> None:
    """Refuses a picture that the format of this name cannot hold. Call it before the work."""
    format_name = _format_of(path, kind)
    if max(size) > (longest := _LONGEST_SIDES.get(format_name, max(size))):
        raise InputError(
            f"{path} would be {size[0]} x {size[1]} pixels, and a side of a {format_name} file "
            f"may have {longest:,}. End its name with .png."
        )
    if mode == "RGBA" and format_name in _WITHOUT_ALPHA:
        raise InputError(
            f"The picture has transparent parts, and {path} cannot keep them: a {format_name} "
            "file has no alpha channel. End its name with .png, .webp or .tiff."
        )


def save_picture(image: Image.Image, path: Path, kind: FileKind = PICTURE) -> None:
    """Saves in the format that the name asks for, with a mark that edgekit wrote the file."""
    check_storable(path, image.size, image.mode, kind)
    exif, format_name = Image.Exif(), _format_of(path, kind)
    exif[ExifTags.Base.Software] = SIGNATURE
    lossy = {"quality": _QUALITY} if format_name in ("JPEG", "WEBP") else {}
    if format_name == "GIF" and image.mode == "RGBA":
        image = _clear_or_opaque(image)
    with replacing(path, kind) as file:
        image.save(file, format_name, exif=exif.tobytes(), comment=SIGNATURE, **lossy)


def _format_of(path: Path, kind: FileKind) -> str:
    suffix = path.suffix.lower()
    return Image.registered_extensions()[suffix] if suffix in kind.suffixes else "PNG"


def _clear_or_opaque(image: Image.Image) -> Image.Image:
    """Returns a picture of 255 colours, and one more for the pixels that are mostly clear."""
    indexed = image.convert("RGB").quantize(255)
    indexed.paste(255, mask=image.getchannel("A").point(lambda alpha: 255 * (alpha < 128)))
    indexed.info["transparency"] = 255
    return indexed
