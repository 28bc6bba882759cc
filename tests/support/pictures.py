"""Preprocessing and camera frames in Pillow and NumPy, to check the native library against."""

import math

import numpy as np
from PIL import Image

import edgekit


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def normalized(image, pixels):
    values = np.atleast_3d(image.convert("L") if pixels.channels == "grey" else image)
    values = values[..., :: -1 if pixels.channels == "bgr" else 1].astype(np.float32)
    values = (values / 255 - np.float32(pixels.mean)) / np.float32(pixels.std)
    return (values.transpose(2, 0, 1) if pixels.layout == "nchw" else values)[None]


def _resized(image, size, name):
    if name != "linear":
        return image.resize(size, Image.Resampling[name.upper()])
    values = np.asarray(image)
    for count in size[::-1]:
        last = len(values) - 1
        places = ((np.arange(count) + 0.5) * len(values) / count - 0.5).clip(0, last)
        before, share = places.astype(int), (places % 1).astype(np.float32)[:, None, None]
        mixed = values[before] * (1 - share) + values[np.minimum(before + 1, last)] * share
        values = mixed.swapaxes(0, 1)
    return Image.fromarray((values + 0.5).astype(np.uint8))


def _in_proportion(size, recipe):
    short, long = sorted(size)
    exact = recipe.size[0]
    if long / short * exact > recipe.longest:
        exact = recipe.longest * short / long
    if round(exact) != short:
        short, long = round(exact), int(exact * long / short)
    short, long = (max(side - side % recipe.multiple, recipe.multiple) for side in (short, long))
    return (short, long) if size[1] > size[0] else (long, short)


def _covering(size, least):
    if least[0] == least[1]:
        return tuple(least[0] * side // min(size) for side in size)
    ratio = min(size[0] / least[0], size[1] / least[1])
    return tuple(round(side / ratio) for side in size)


def fitted(image, recipe):
    """Returns the pixels of a model's input."""
    (height, width), least = recipe.size, recipe.resize[::-1]
    if recipe.fit == "proportional":
        return _resized(image, _in_proportion(image.size, recipe), recipe.filter)
    if recipe.fit == "letterbox":
        ratio = min(width / image.width, height / image.height)
        size = across, down = tuple(max(round(side * ratio), 1) for side in image.size)
        boxed = Image.new("RGB", (width, height), (114,) * 3)
        corner = (width - across) // 2, (height - down) // 2
        boxed.paste(_resized(image, size, recipe.filter), corner)
        return boxed
    if recipe.fit == "tile":
        more = (0, max(height - image.height, 0)), (0, max(width - image.width, 0)), (0, 0)
        image = Image.fromarray(np.pad(image, more, "edge"))
    else:
        size = least if recipe.fit == "stretch" else _covering(image.size, least)
        image = _resized(image, size, recipe.filter)
    rounded = round if recipe.crop_rounding == "even" else math.floor
    top, left = rounded((image.height - height) / 2), rounded((image.width - width) / 2)
    return image.crop((left, top, left + width, top + height))


def planes_of(image):
    """Returns the Y, U and V of a picture, in the full range."""
    y, u, v = image.convert("YCbCr").split()
    return np.asarray(y), np.asarray(u.reduce(2)), np.asarray(v.reduce(2))


def picture_of(planes, colour_range="full"):
    """Returns the RGB that BT.601 defines for Y, U and V."""
    y, u, v = (plane.astype(float) for plane in planes)
    u, v = (c.repeat(2, 0).repeat(2, 1)[: y.shape[0], : y.shape[1]] - 128 for c in (u, v))
    if colour_range == "limited":
        y, u, v = (y - 16) * 255 / 219, u * 255 / 224, v * 255 / 224
    red, blue = y + 1.402 * v, y + 1.772 * u
    green = (y - 0.299 * red - 0.114 * blue) / 0.587
    return Image.fromarray(np.dstack([red, green, blue]).round().clip(0, 255).astype(np.uint8))


def packed(planes, form, gap=0):
    """Returns Y, U and V in one buffer, with so many bytes after each row of Y."""
    y, u, v = planes
    half = (y.shape[1] + gap + 1) // 2
    pairs = np.dstack((v, u) if form == "nv21" else (u, v)).reshape(len(u), -1)
    chroma = [(u, half), (v, half)] if form == "i420" else [(pairs, 2 * half)]
    rows = [(y, y.shape[1] + gap), *chroma]
    return b"".join(np.pad(p, ((0, 0), (0, stride - p.shape[1]))).tobytes() for p, stride in rows)


def sideways_frame(image):
    """Returns a picture as a phone's camera would give it, and the picture that this shows."""
    planes = planes_of(image.rotate(90, expand=True))
    frame = edgekit.Frame(packed(planes, "nv21"), image.height, image.width, "nv21", 90)
    return frame, picture_of(planes).rotate(-90, expand=True)
