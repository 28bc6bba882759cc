"""A camera's frame, and any other pixels that the native library reads where they lie."""

from collections.abc import Sequence
from ctypes import pointer
from operator import index
from typing import Any, Literal

import numpy as np

from edgekit.binding import library as c
from edgekit.common.arrays import Array
from edgekit.errors import InputError

#: These are in the orders of ``edgekit_pixels`` and ``edgekit_range``.
_FORMATS, _RANGES = ("rgb", "rgba", "bgra", "nv21", "nv12", "i420"), ("full", "limited")


class Frame:
    """Raw pixels, as a camera or a video decoder gives them. They are not copied.

    Args:
        data: Bytes, a uint8 array or any other buffer. YUV may also come as a tuple of its planes:
            Y and the interleaved two, or Y, U and V.
        width: The width as it is stored, before it is turned.
        height: The height as it is stored.
        format: ``nv21``, ``nv12``, ``i420``, ``rgba``, ``bgra`` or ``rgb``.
        rotation: The degrees by which to turn it clockwise so that it is upright, as on Android.
        stride: The bytes from one row to the next. In one buffer, rows of U and V have the same
            stride, or in ``i420`` half of it.
        chroma_stride: The stride of U and V, if they come as planes and have another.
        chroma_pixel_stride: With three planes, the bytes from one U or V to the next: 1 or 2.
        colour_range: ``full`` as from Android's cameras, or ``limited`` as in most videos.
    """

    def __init__(
        self,
        data: Any,
        width: int,
        height: int,
        format: str,
        rotation: int = 0,
        *,
        stride: int | None = None,
        chroma_stride: int | None = None,
        chroma_pixel_stride: int = 1,
        colour_range: Literal["full", "limited"] = "full",
    ) -> None:
        self.width, self.height = _whole(width, "width"), _whole(height, "height")
        self.format, self.rotation = (
            _one_of(format, _FORMATS, "format"),
            _whole(rotation, "rotation"),
        )
        self._stride = _whole(stride or 0, "stride")
        self._chroma_stride = _whole(chroma_stride or 0, "chroma_stride")
        self._pixel_stride = _whole(chroma_pixel_stride, "chroma_pixel_stride")
        self._range = _RANGES.index(_one_of(colour_range, _RANGES, "colour_range"))
        self._planes = [*map(_bytes_of, data if isinstance(data, tuple | list) else [data])]
        if len(self._planes) == 2 and self.format in ("nv21", "nv12"):
            luma, both = self._planes
            first, second = both[:-1], both[1:]
            self._planes = [luma, first, second] if self.format == "nv12" else [luma, second, first]
            self._pixel_stride = 2
        if len(self._planes) not in (1, 3):
            raise InputError(f"A frame in {self.format} cannot have {len(self._planes)} planes.")
        if len(self._planes) == 1 and (self._chroma_stride or self._pixel_stride != 1):
            raise InputError("For U and V to have strides of their own, give a tuple of planes.")

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height of the upright picture."""
        return (self.height, self.width) if self.rotation % 180 else (self.width, self.height)

    def __repr__(self) -> str:
        return f"Frame(…, {self.width}, {self.height}, {self.format!r}, {self.rotation})"


def frame_of(pixels: Array | Frame) -> Frame:
    """Takes a frame as it is, or else uint8 ``[height, width, channels]`` in RGB or RGBA."""
    if isinstance(pixels, Frame):
        return pixels
    height, width, channels = pixels.shape
    return Frame(pixels, width, height, "rgba" if channels == 4 else "rgb")


def picture_of(frame: Frame) -> c.Picture:
    """Returns a struct that points into the frame. The library checks it before it reads."""
    pixels, *chroma = frame._planes
    sizes = frame.width, frame.height, frame._stride, _FORMATS.index(frame.format)
    picture = c.Picture(pixels.ctypes.data, pixels.size, *sizes, frame.rotation, frame._range)
    if chroma:
        (u, v), step = chroma, frame._pixel_stride
        stride = frame._chroma_stride or ((frame._stride or frame.width) + 1) // 2 * step
        size_bytes = min(u.size, v.size)
        picture.chroma = pointer(c.Chroma(u.ctypes.data, v.ctypes.data, size_bytes, stride, step))
    return picture


def _whole(value: Any, name: str) -> int:
    if not (hasattr(value, "__index__") and 0 <= index(value) < 2**31):
        raise InputError(f"A frame's {name} must be a whole number from 0 up, not {value!r}.")
    return index(value)


def _one_of(value: Any, choices: Sequence[str], name: str) -> str:
    if not (isinstance(value, str) and value.lower() in choices):
        raise InputError(f"A frame's {name} is one of {', '.join(choices)}, not {value!r}.")
    return value.lower()


def _bytes_of(data: Any) -> Array:
    if isinstance(data, np.ndarray):
        if data.dtype != np.uint8:
            raise InputError(f"A frame's array must be uint8, not {data.dtype}.")
        return data.ravel()
    try:
        return np.frombuffer(data, np.uint8)
    except (TypeError, ValueError, BufferError) as error:
        raise InputError(
            f"A frame's data must be bytes, a uint8 array or another buffer: {error}."
        ) from error
