"""From a picture's own colour profile to sRGB, which models are trained on."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

_LEVELS = (0, 16, 64, 128, 192, 255)


def in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Converts a picture to sRGB.

    A profile that is damaged, or is for other channels than the picture's, is ignored.
    """
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if (transform := _to_srgb(profile, mode)) is None:
        return image
    converted = transform.apply(image if image.mode == mode else image.convert(mode))
    converted.info.clear()
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    return converted


@lru_cache(4)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Returns the transform to sRGB, or ``None`` if the profile is unusable or is sRGB already."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, TypeError, ImageCms.PyCMSError):
        return None
    colours = np.array(list(product(_LEVELS, repeat=Image.getmodebands(mode))), np.uint8)
    sample = Image.frombytes(mode, (len(colours), 1), colours.tobytes())
    change = np.asarray(transform.apply(sample), int) - np.asarray(sample.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
