"""Any photo that people have, as upright sRGB."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from edgekit.common.arrays import Array
from edgekit.errors import InputError, without_warnings
from edgekit.vision.colour import in_srgb

#: This is above the 200 megapixels of the largest phone cameras.
MAX_PIXELS = 256_000_000

#: Up to a usual camera's photo, a model gets exactly what its own library would give it.
_LARGEST_DECODED_WHOLE = 16_000_000
#: A picture that is decoded smaller keeps this many pixels for each one that is needed.
_DETAIL = 3

#: How to make a picture upright, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

#: Pillow knows more, but some of its readers start other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000")

Picture: TypeAlias = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | Array

_pillow_limit = threading.Lock()


class NotAPictureError(InputError):
    """The content is of no known format, as opposed to a damaged picture."""


def open_picture(picture: Picture, least_side: int | None = None) -> Image.Image:
    """Opens a picture as upright RGB.

    Transparent parts become white. Of an animation, the first frame counts.

    If the caller needs only ``least_side`` pixels each way, a very large JPEG is decoded smaller.
    """
    return open_reduced(picture, least_side)[0]


def open_reduced(picture: Picture, least_side: int | None) -> tuple[Image.Image, tuple[int, int]]:
    """Does what ``open_picture`` does, and also returns the whole picture's width and height."""
    if isinstance(picture, np.ndarray):
        picture = _from_array(picture)
    name = os.fspath(picture) if isinstance(picture, str | os.PathLike) else "The picture"
    is_file = hasattr(picture, "read")
    if not (is_file or isinstance(picture, str | os.PathLike | bytes | Image.Image)):
        raise InputError(
            "A picture is a path, bytes, an open file, a PIL image or a uint8 array, "
            f"not {type(picture).__name__}."
        )
    try:
        if isinstance(picture, Image.Image):
            _check_size(picture, name)
            return (upright := _upright_rgb(picture)), upright.size
        with _opened(picture) as image:
            _check_size(image, name)
            short, long = sorted(image.size)
            if least_side and short * long > _LARGEST_DECODED_WHOLE:
                image.draft(None, (_DETAIL * least_side,) * 2)
            upright = _upright_rgb(image)
            return upright, (long, short) if upright.width > upright.height else (short, long)
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise NotAPictureError(
            f"{name} is not a picture. The formats are {', '.join(_formats())}."
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise whatever the damage leads them to.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {name}: {error.strerror}.") from error
        raise InputError(f"{name} is damaged: {error}.") from error


def is_picture(path: Path) -> bool:
    """Says whether a file's first bytes are those of a picture. It may still be damaged."""
    try:
        with _opened(path):
            return True
    except Exception as error:
        return not isinstance(error, UnidentifiedImageError)


def pixels_to_decode(content: bytes) -> int:
    """Returns the pixels that the header promises, at the smallest scale that the format allows."""
    with suppress(Exception), _opened(content) as image:
        if not image.info.get("progressive"):  # That needs all its coefficients at once.
            image.draft(None, (1, 1))
        return image.width * image.height
    return 0


def open_mask(path: Path) -> Array:
    """Returns the pixels' numbers, whatever colours a palette gives them."""
    open_picture(path)  # For its checks.
    with _opened(path) as image:
        if len(image.getbands()) > 1:
            raise InputError(f"{path} is in colour. A mask's pixels are the numbers of classes.")
        return np.asarray(_upright(image)).astype(np.int64)


@cache
def _formats() -> list[str]:
    Image.init()
    with suppress(ImportError):  # A board may have only what runs a model.
        import_module("pi_heif").register_heif_opener()
    return [name for name in FORMATS if name in Image.OPEN]


@contextmanager
def _opened(picture: str | os.PathLike[str] | bytes | BinaryIO) -> Iterator[Image.Image]:
    file: Path | BinaryIO
    if isinstance(picture, str | os.PathLike):
        file = Path(picture).expanduser()
    else:
        file = io.BytesIO(picture) if isinstance(picture, bytes) else picture
    # Pillow's own limit is a global, and lower than some photos. Ours is checked before decoding.
    with _pillow_limit, without_warnings():
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image = Image.open(file, formats=_formats())
        finally:
            Image.MAX_IMAGE_PIXELS = limit
    with image:
        yield image


def _from_array(array: Array) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(
            "A picture as an array is uint8 [height, width] or [height, width, channels], "
            f"not {array.dtype} {list(array.shape)}."
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _check_size(image: Image.Image, name: str) -> None:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise InputError(
            f"{name} has {image.width} x {image.height} pixels, and the limit is "
            f"{MAX_PIXELS // 10**6} million. Scale it down."
        )


def _upright(image: Image.Image) -> Image.Image:
    """Returns a new picture without metadata. Odd metadata never makes sound pixels unreadable."""
    image.load()  # Some formats turn themselves here, and then drop their orientation.
    turn = None
    with without_warnings(), suppress(Exception):
        turn = _TURNS.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)))
    upright = image.copy() if turn is None else image.transpose(turn)
    upright.info = {key: image.info[key] for key in image.info.keys() & {"transparency"}}
    return upright


def _upright_rgb(image: Image.Image) -> Image.Image:
    profile, image = image.info.get("icc_profile"), _upright(image)
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to white.
        values = np.asarray(image, np.float32)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray(np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8))
    if profile:
        image = in_srgb(image, profile)
    if image.has_transparency_data:
        white_page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white_page, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
