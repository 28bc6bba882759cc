"""Running a model of one size on a picture of any size, in tiles that overlap."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from edgekit.bundle.vision import PictureOutput, Preprocess
from edgekit.common.arrays import Array
from edgekit.errors import BundleError, InputError
from edgekit.vision.pictures import MAX_PIXELS
from edgekit.vision.preprocess import at_least, levels_of, normalized


def starts_of(length: int, tile: int, overlap: int) -> list[int]:
    """Returns where tiles begin along a side. The last ends at the edge, as the first begins there.

    So the model sees the picture's own edges where it would see them in the whole picture.
    """
    return [*range(0, length - tile, tile - overlap), length - tile]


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
    whole = at_least(picture, pixels.size)
    canvas = np.zeros((scale * whole.height, scale * whole.width, len(output.mean)), np.uint8)
    for top in starts_of(whole.height, height, output.overlap):
        rows, down = _kept(top, height, whole.height, output)
        for left in starts_of(whole.width, width, output.overlap):
            columns, across = _kept(left, width, whole.width, output)
            tile = normalized(whole.crop((left, top, left + width, top + height)), pixels, dtype)
            levels = levels_of(compute(tile), output)
            if levels.shape != (scale * height, scale * width, canvas.shape[2]):
                raise BundleError(f"The model's output is no picture {scale} times its input.")
            under = canvas[scale * top :, scale * left :][rows, columns]
            opacity = np.outer(down, across)[..., None]
            under[:] = np.rint(opacity * (255 * levels[rows, columns]) + (1 - opacity) * under)
    made = canvas[: size[1], : size[0]]
    if output.channels != "grey":
        return Image.fromarray(made)
    if pixels.channels != "grey":
        return Image.fromarray(made[..., 0]).convert("RGB")
    return _in_colour(made, picture.resize(size, Image.Resampling[output.filter.upper()]))


def _kept(start: int, tile: int, length: int, output: PictureOutput) -> tuple[slice, Array]:
    """Returns the part of a tile's output that is used along a side, and its opacity.

    Its beginning fades in over the tile before it.
    """
    margin, blend = output.scale * output.margin, output.scale * output.blend
    first = margin if start else 0
    end = output.scale * tile - (margin if start + tile < length else 0)
    opacity = np.arange(1, end - first + 1, dtype=np.float32) / (blend + 1 if start else 1)
    return slice(first, end), opacity.clip(max=1)


def _in_colour(brightness: Array, plain: Image.Image) -> Image.Image:
    """Gives the model's brightness the colours of the picture as a plain filter enlarges it."""
    change = brightness.astype(np.int16) - np.asarray(plain.convert("L"))[..., None]
    return Image.fromarray((np.asarray(plain) + change).clip(0, 255).astype(np.uint8))
