"""Running a model of one size on a picture of any size, in tiles that overlap."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from edgekit.bundle.vision import PictureOutput, Preprocess
from edgekit.common.arrays import Array
from edgekit.errors import BundleError, InputError
from edgekit.vision.pictures import MAX_PIXELS
from edgekit.vision.preprocess import levels_of, normalized


@dataclass(frozen=True)
class _Span:
    """Where a tile lies along one side of the picture."""

    #: For each of the tile's pixels, the picture's pixel that it shows.
    shown: Array
    #: The part of the tile's output that is used, and its place in the result.
    kept: slice
    place: slice
    #: Of that part, over the tiles before it.
    opacity: Array


def in_tiles(
    picture: Image.Image,
    compute: Callable[[Array], Array],
    pixels: Preprocess,
    output: PictureOutput,
    dtype: str,
) -> Image.Image:
    """``compute`` gives the model's output for one input of the type ``dtype``."""
    scale, (height, width) = output.scale, pixels.size
    size = scale * picture.width, scale * picture.height
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(
            f"The result would be {size[0]} x {size[1]}, and the limit is {MAX_PIXELS:,} pixels."
        )
    whole, made = np.asarray(picture), np.zeros((size[1], size[0], len(output.mean)), np.uint8)
    columns = _spans(picture.width, width, output)
    for row in _spans(picture.height, height, output):
        strip = whole[row.shown]
        for column in columns:
            tile = normalized(Image.fromarray(strip[:, column.shown]), pixels, dtype)
            levels = levels_of(compute(tile), output)
            if levels.shape != (scale * height, scale * width, made.shape[2]):
                raise BundleError(f"The model's output is no picture {scale} times its input.")
            under, over = made[row.place, column.place], 255 * levels[row.kept, column.kept]
            opacity = np.outer(row.opacity, column.opacity)[..., None]
            under[:] = np.rint(opacity * over + (1 - opacity) * under)
    if output.channels != "grey":
        return Image.fromarray(made)
    if pixels.channels != "grey":
        return Image.fromarray(made[..., 0]).convert("RGB")
    return _in_colour(made, picture.resize(size, Image.Resampling[output.filter.upper()]))


def _spans(length: int, tile: int, output: PictureOutput) -> list[_Span]:
    """Returns the tiles along a side. The first begins at its edge, and the last ends at the other.

    So the model sees the picture's own edges where it would see them in the whole picture. That
    takes two tiles for a side that is shorter than one, and each gives the half at its edge.
    """

    def span(start: int, first: int, end: int, blend: int) -> _Span:
        """The tile gives the picture's pixels from ``first`` on, and fades in over ``blend``."""
        places = np.arange(start, start + tile) % (2 * length)
        mirrored, scale = np.minimum(places, 2 * length - 1 - places), output.scale
        steps = np.arange(1, scale * (end - first) + 1, dtype=np.float32)
        kept = slice(scale * (first - start), scale * (end - start))
        opacity = (steps / (scale * blend + 1)).clip(max=1)
        return _Span(mirrored, kept, slice(scale * first, scale * end), opacity)

    if length == tile:
        return [span(0, 0, length, 0)]
    if length < tile:
        blend = min(output.blend, length // 2)
        middle = (length - blend) // 2
        return [span(0, 0, middle + blend, 0), span(length - tile, middle, length, blend)]
    margin, step, last = output.margin, tile - output.overlap, length - tile
    return [
        span(0, 0, tile - margin, 0),
        *(span(n, n + margin, n + tile - margin, output.blend) for n in range(step, last, step)),
        span(last, last + margin, length, output.blend),
    ]


def _in_colour(brightness: Array, plain: Image.Image) -> Image.Image:
    """Gives the model's brightness the colours of the picture as a plain filter enlarges it."""
    change = brightness.astype(np.int16) - np.asarray(plain.convert("L"))[..., None]
    return Image.fromarray((np.asarray(plain) + change).clip(0, 255).astype(np.uint8))
