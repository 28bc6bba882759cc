"""From a picture to a model's input, with the arithmetic of timm and transformers."""

import math

import numpy as np
from PIL import Image

from edgekit.bundle.vision import Pixels, Preprocess
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.vision.pictures import MAX_PIXELS


def resized(image: Image.Image, height: int, width: int, pixels: Pixels) -> Image.Image:
    if height * width > MAX_PIXELS:
        raise InputError(
            f"A picture of {image.width} x {image.height} is too long and thin to scale. Crop it."
        )
    return image.resize((width, height), Image.Resampling[pixels.filter.upper()])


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


def preprocess(image: Image.Image, recipe: Preprocess, dtype: str = "float32") -> Array:
    image = resized(image, *_scaled_size(image.height, image.width, recipe), recipe)
    height, width = recipe.size
    rounded = round if recipe.crop_rounding == "even" else math.floor
    top, left = rounded((image.height - height) / 2), rounded((image.width - width) / 2)
    return normalized(image.crop((left, top, left + width, top + height)), recipe, dtype)


def _scaled_size(height: int, width: int, recipe: Preprocess) -> tuple[int, int]:
    least_height, least_width = recipe.resize
    if recipe.fit == "stretch":
        return least_height, least_width
    if least_height == least_width:
        short = min(height, width)
        return least_height * height // short, least_width * width // short
    ratio = min(height / least_height, width / least_width)
    return round(height / ratio), round(width / ratio)
