"""From a picture to a model's input without a bundle, and from its values back to levels."""

import numpy as np
from PIL import Image

from edgekit.binding.frames import frame_of
from edgekit.binding.vision import GraphModel
from edgekit.bundle.vision import Pixels, Preprocess
from edgekit.common.arrays import Array


def preprocess(image: Image.Image, recipe: Preprocess, dtype: str = "float32") -> Array:
    """Returns a batch of one. A model that takes uint8 gets the pixels as they are."""
    model = GraphModel.without_graph("tensors", dtype, preprocess=recipe)
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return model.input_for(frame_of(pixels), dtype)


def normalized(image: Image.Image, pixels: Pixels, dtype: str = "float32") -> Array:
    """Does what ``preprocess`` does, with the whole picture at its own size."""
    levels, size = pixels.model_dump(include=set(Pixels.model_fields)), image.size[::-1]
    return preprocess(image, Preprocess(**levels, size=size, resize=size, fit="tile"), dtype)


def levels_of(values: Array, pixels: Pixels) -> Array:
    """Undoes ``normalized``. It gives ``[height, width, channels]`` from 0 to 1, in RGB's order."""
    planes = values[0].transpose(1, 2, 0) if pixels.layout == "nchw" else values[0]
    levels = planes * np.array(pixels.std, np.float32) + np.array(pixels.mean, np.float32)
    return np.asarray(levels[..., :: -1 if pixels.channels == "bgr" else 1].clip(0, 1))
