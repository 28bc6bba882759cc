"""Saving the pictures that models make."""

from pathlib import Path

from PIL import ExifTags, Image

from edgekit.files.writing import SIGNATURE, FileKind, replacing

PICTURE = FileKind("a picture", (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".gif", ".bmp"))

_QUALITY = 95


def save_picture(image: Image.Image, path: Path, kind: FileKind = PICTURE) -> None:
    """Saves in the format that the name asks for, with a mark that edgekit wrote the file."""
    exif, suffix = Image.Exif(), path.suffix.lower()
    exif[ExifTags.Base.Software] = SIGNATURE
    format_name = Image.registered_extensions()[suffix] if suffix in kind.suffixes else "PNG"
    lossy = {"quality": _QUALITY} if format_name in ("JPEG", "WEBP") else {}
    with replacing(path, kind) as file:
        image.save(file, format_name, exif=exif.tobytes(), comment=SIGNATURE, **lossy)
