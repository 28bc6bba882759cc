"""From a picture to a model's input, with the arithmetic of timm and transformers."""

import math

import numpy as np
from PIL import Image

from edgekit.bundle.vision import Pixels, Preprocess
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.vision.pictures import MAX_PIXELS

_LETTERBOX_GREY = 114  # What YOLO is trained with.


def resized(image: Image.Image, height: int, width: int, pixels: Pixels) -> Image.Image:
    if height * width > MAX_PIXELS:
        raise InputError(
            f"A picture of {image.width} x {image.height} is too long and thin to scale. Crop it."
        )
    if pixels.filter == "linear":
        return _interpolated(image, height, width)
    return image.resize((width, height), Image.Resampling[pixels.filter.upper()])


def _interpolated(image: Image.Image, height: int, width: int) -> Image.Image:
    """Mixes each new pixel from its four neighbours alone. Pillow's filters take in more."""
    values = np.asarray(image)
    for count in (height, width):
        last = len(values) - 1
        places = ((np.arange(count) + 0.5) * len(values) / count - 0.5).clip(0, last)
        before, share = places.astype(int), (places % 1).astype(np.float32)[:, None, None]
        mixed = values[before] * (1 - share) + values[np.minimum(before + 1, last)] * share
        values = mixed.swapaxes(0, 1)
    return Image.fromarray((values + 0.5).astype(np.uint8))


def normalized(image: Image.Image, pixels: Pixels, dtype: str = "float32") -> Array:
    """Returns a batch of one. A model that takes uint8 gets the pixels as they are."""
    values = np.atleast_3d(np.asarray(image.convert("L") if pixels.channels == "grey" else image))
    planes = values.transpose(2, 0, 1)[:: -1 if pixels.channels == "bgr" else 1]
    planes = planes.astype(dtype, order="C")
    if dtype != "uint8":
        planes /= 255
        planes -= np.array(pixels.mean, dtype)[:, None, None]
        planes /= np.array(pixels.std, dtype)[:, None, None]
    laid_out = planes if pixels.layout == "nchw" else planes.transpose(1, 2, 0)
    return np.ascontiguousarray(laid_out)[None]


def levels_of(values: Array, pixels: Pixels) -> Array:
    """Undoes ``normalized``. It gives ``[height, width, channels]`` from 0 to 1, in RGB's order."""
    planes = values[0].transpose(1, 2, 0) if pixels.layout == "nchw" else values[0]
    levels = planes * np.array(pixels.std, np.float32) + np.array(pixels.mean, np.float32)
    return np.asarray(levels[..., :: -1 if pixels.channels == "bgr" else 1].clip(0, 1))


def preprocess(image: Image.Image, recipe: Preprocess, dtype: str = "float32") -> Array:
    height, width = recipe.size
    if recipe.fit == "letterbox":
        left, top, across, down = place_in_input(image.size, recipe)
        boxed = Image.new("RGB", (width, height), (_LETTERBOX_GREY,) * 3)
        boxed.paste(resized(image, down, across, recipe), (left, top))
        return normalized(boxed, recipe, dtype)
    if recipe.is_proportional:
        down, across = _in_proportion(image.height, image.width, recipe)
        return normalized(resized(image, down, across, recipe), recipe, dtype)
    if recipe.fit == "tile":
        image = at_least(image, recipe.size)
    else:
        image = resized(image, *_scaled_size(image.height, image.width, recipe), recipe)
    rounded = round if recipe.crop_rounding == "even" else math.floor
    top, left = rounded((image.height - height) / 2), rounded((image.width - width) / 2)
    return normalized(image.crop((left, top, left + width, top + height)), recipe, dtype)


def place_in_input(size: tuple[int, int], recipe: Preprocess) -> tuple[int, int, int, int]:
    """Returns the left, top, width and height of a whole picture in the model's input."""
    height, width = recipe.size
    if recipe.fit != "letterbox":
        return 0, 0, width, height
    ratio = min(width / size[0], height / size[1])
    across, down = (max(round(side * ratio), 1) for side in size)
    return (width - across) // 2, (height - down) // 2, across, down


def at_least(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Repeats the last row and column until the picture has this height and width."""
    down, across = max(size[0] - image.height, 0), max(size[1] - image.width, 0)
    if not (down or across):
        return image
    return Image.fromarray(np.pad(np.asarray(image), ((0, down), (0, across), (0, 0)), "edge"))


def _in_proportion(height: int, width: int, recipe: Preprocess) -> tuple[int, int]:
    """Returns the input's height and width, rounded as DETR's processor rounds them."""
    short, long = sorted((height, width))
    exact: float = recipe.size[0]
    if long / short * exact > recipe.longest:
        exact = recipe.longest * short / long
    if round(exact) != short:
        short, long = round(exact), int(exact * long / short)
    short, long = (max(side - side % recipe.multiple, recipe.multiple) for side in (short, long))
    return (long, short) if height > width else (short, long)


def _scaled_size(height: int, width: int, recipe: Preprocess) -> tuple[int, int]:
    least_height, least_width = recipe.resize
    if recipe.fit == "stretch":
        return least_height, least_width
    if least_height == least_width:
        short = min(height, width)
        return least_height * height // short, least_width * width // short
    ratio = min(height / least_height, width / least_width)
    return round(height / ratio), round(width / ratio)
