"""Any photo that people have, as upright sRGB."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from edgekit.binding.frames import Frame, frame_of
from edgekit.binding.vision import GraphModel
from edgekit.common.arrays import Array
from edgekit.common.locks import ForkSafeLock
from edgekit.errors import InputError, without_warnings
from edgekit.vision.colour import in_srgb
from edgekit.vision.picture_metadata import MOST_PAGES_COUNTED, Stripped, stripper_for

#: This is above the 200 megapixels of the largest phone cameras.
MAX_PIXELS = 256_000_000
#: That many pixels in four channels of 16 bits, not packed.
_MAX_FILE_BYTES = 2 << 30
_SIGNATURE_BYTES = 12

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

PictureFile: TypeAlias = str | os.PathLike[str] | bytes | BinaryIO
Picture: TypeAlias = PictureFile | Image.Image | Array | Frame

_pillow_limit = ForkSafeLock()


def open_picture(picture: Picture, least_side: int | None = None) -> Image.Image:
    """Opens a picture as upright RGB. Transparent parts become white.

    A file of several pages or frames is refused. Of a PIL image, the current frame counts.

    If the caller needs only ``least_side`` pixels each way, a very large JPEG is decoded smaller.
    """
    return open_reduced(picture, least_side)[0]


def open_reduced(picture: Picture, least_side: int | None) -> tuple[Image.Image, tuple[int, int]]:
    """Does what ``open_picture`` does, and also returns the whole picture's width and height."""
    with _one_picture(picture) as image:
        short, long = sorted(image.size)
        if least_side and short * long > _LARGEST_DECODED_WHOLE and image is not picture:
            image.draft(None, (_DETAIL * least_side,) * 2)
        upright = _upright_srgb(image)
    if upright.mode == "RGBA":
        upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        upright = upright.convert("RGB")
    return upright, (long, short) if upright.width > upright.height else (short, long)


def open_frame(picture: Picture, least_side: int | None = None) -> tuple[Frame, tuple[int, int]]:
    """Does what ``open_reduced`` does for the native library, which takes a frame as it is."""
    if isinstance(picture, Frame):
        return picture, picture.size
    image, size = open_reduced(picture, least_side)
    return frame_of(np.asarray(image)), size


def room_for(size: tuple[int, int], *channels: int, dtype: str = "uint8") -> Array:
    """Returns memory for a result, or none if it is so large that the library will refuse it."""
    width, height = size if size[0] * size[1] <= MAX_PIXELS else (0, 0)
    return np.empty((height, width, *channels), dtype)


def open_with_alpha(picture: Picture) -> Image.Image:
    """Does what ``open_picture`` does, but gives RGBA if any pixel is not opaque."""
    with _one_picture(picture) as image:
        return _upright_srgb(image)


def open_as_stored(path: Path) -> Image.Image:
    """Opens a picture upright, with its own mode, palette, values and ``format``."""
    with _one_picture(path) as image:
        upright = _upright(image)
        upright.format = image.format
        return upright


def is_picture(path: Path) -> bool:
    """Says whether a file's first bytes are those of a picture. It may still be damaged."""
    try:
        with path.open("rb") as file:
            return bool(stripper_for(file.read(_SIGNATURE_BYTES)) or _identified(file))
    except Exception as error:
        return not isinstance(error, UnidentifiedImageError)


def is_animation(picture: PictureFile) -> bool:
    """Says whether a file is an animated GIF, PNG, WebP or AVIF."""
    with suppress(InputError), opened_file(picture) as (image, _):
        return image.format != "HEIF" and _has_more_frames(image)
    return False


def pixels_to_decode(content: bytes) -> int:
    """Returns the pixels that the header promises, at the smallest scale that the format allows."""
    with suppress(InputError), opened_file(content) as (image, _):
        if not image.info.get("progressive"):  # That needs all its coefficients at once.
            image.draft(None, (1, 1))
        return image.width * image.height
    return 0


@contextmanager
def opened_file(picture: PictureFile) -> Iterator[tuple[Image.Image, Stripped | None]]:
    """Opens a file without decoding it. Whatever goes wrong in the block is an ``InputError``."""
    name, stripped = _name_of(picture), None
    with _explaining(name), ExitStack() as stack:
        if isinstance(picture, str | os.PathLike):
            picture = stack.enter_context(Path(picture).expanduser().open("rb"))
        file = _seekable(picture)
        if strip := stripper_for(file.read(_SIGNATURE_BYTES)):
            if file.seek(0, os.SEEK_END) > _MAX_FILE_BYTES:
                raise InputError(f"{name} is over the limit of {_MAX_FILE_BYTES >> 30} GiB.")
            file.seek(0)
            file = io.BytesIO((stripped := strip(file.read())).content)
        try:
            image = stack.enter_context(_identified(file))
        except UnidentifiedImageError as error:
            problem = f"is not a picture. The formats are {', '.join(_formats())}"
            if stripped:
                problem = "is damaged, or has a kind of pixels that cannot be decoded"
            raise InputError(f"{name} {problem}.") from error
        yield image, stripped


@contextmanager
def _one_picture(picture: Picture) -> Iterator[Image.Image]:
    name = _name_of(picture)
    if isinstance(picture, Frame):
        picture = _upright_pixels(picture)
    if isinstance(picture, np.ndarray):
        picture = _from_array(picture)
    if isinstance(picture, Image.Image):
        with _explaining(name):
            _check_size(picture, name)
            yield picture
        return
    if not (hasattr(picture, "read") or isinstance(picture, str | os.PathLike | bytes)):
        raise InputError(
            "A picture is a path, bytes, an open file, a PIL image, a uint8 array or a Frame, "
            f"not {type(picture).__name__}."
        )
    with opened_file(picture) as (image, stripped):
        _check_size(image, name)
        _check_is_single(image, stripped.pages if stripped else 1, name)
        image.info.update(stripped.read_info() if stripped else {})
        yield image


def _name_of(picture: Picture) -> str:
    return os.fspath(picture) if isinstance(picture, str | os.PathLike) else "The picture"


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Decoders raise whatever the damage leads them to.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {name}: {error.strerror}.") from error
        raise InputError(f"{name} is damaged: {error}.") from error


@cache
def _formats() -> list[str]:
    Image.init()
    with suppress(ImportError):  # A board may have only what runs a model.
        import_module("pi_heif").register_heif_opener()
    return [name for name in FORMATS if name in Image.OPEN]


def _seekable(source: bytes | BinaryIO) -> BinaryIO:
    """Returns a file that stands at its start. A pipe is read whole."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    try:
        source.seek(0)
    except (AttributeError, OSError):
        return io.BytesIO(source.read())
    return source


def _identified(file: BinaryIO) -> Image.Image:
    # Pillow's own limit is a global, and lower than some photos. Ours is checked before decoding.
    with _pillow_limit, without_warnings():
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(file, formats=_formats())
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _upright_pixels(frame: Frame) -> Array:
    """Returns RGB, in which what was transparent is white."""
    pixels = room_for(frame.size, 3)
    GraphModel.without_graph("tensors").run("pixels", frame=frame, output=pixels)
    return pixels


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


def _check_is_single(image: Image.Image, pages: int, name: str) -> None:
    if pages > 1:
        held = f"{pages}{' or more' if pages == MOST_PAGES_COUNTED else ''} pages"
    elif _has_more_frames(image):
        held = "several frames"
    else:
        return
    raise InputError(
        f"{name} has {held}, and a model takes one picture at a time. "
        "Save each as a file of its own, or in Python give each as a PIL image."
    )


def _has_more_frames(image: Image.Image) -> bool:
    if image.format == "MPO":  # The others are a photo's previews, depths or second view.
        return False
    # Of a HEIC sequence, the decoder shows only the cover.
    if str(getattr(image, "custom_mimetype", "")).endswith("-sequence"):
        return True
    with suppress(Exception):  # What follows a GIF's only frame may be any rubbish.
        return bool(getattr(image, "is_animated", False))
    return False


def _upright(image: Image.Image) -> Image.Image:
    """Returns a new picture without metadata. Odd metadata never makes sound pixels unreadable."""
    image.load()  # Some formats turn themselves here, and then drop their orientation.
    turn = None
    with without_warnings(), suppress(Exception):
        turn = _TURNS.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)))
    upright = image.copy() if turn is None else image.transpose(turn)
    upright.info = {key: image.info[key] for key in image.info.keys() & {"transparency"}}
    return upright


def _upright_srgb(image: Image.Image) -> Image.Image:
    """Returns RGB, or RGBA if any pixel is not opaque."""
    profile, image = image.info.get("icc_profile"), _upright(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _in_bytes(image)
    if profile:
        image = in_srgb(image, profile)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image.getchannel("A")).min() < 255:
            return image
    return image if image.mode == "RGB" else image.convert("RGB")


def _in_bytes(deep_grey: Image.Image) -> Image.Image:
    """Scales the levels to 8 bits, where Pillow would clip them to white."""
    values = np.asarray(deep_grey, np.float32)
    white = 65535 if deep_grey.mode != "F" else 1 if values.max() <= 1 else 255
    grey = Image.fromarray(np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8))
    if (clear := deep_grey.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != clear))
    return grey
