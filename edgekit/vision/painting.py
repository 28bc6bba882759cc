"""Showing results on a picture: a colour for each class, and labelled boxes."""

import colorsys
from collections.abc import Iterable

from PIL import Image, ImageDraw, ImageFont

#: Left, top, right and bottom.
Box = tuple[float, float, float, float]

_GOLDEN_TURN = 0.618034  # Classes with near numbers get far hues.
_LEAST_FONT, _FONTS_ALONG_A_SIDE = 11, 36


def colour_of(index: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.85, 1 - index % 3 / 6)
    return int(255 * red), int(255 * green), int(255 * blue)


def with_boxes(picture: Image.Image, boxes: Iterable[tuple[Box, int, str]]) -> Image.Image:
    """Returns a copy with each box, in the colour of its class and with its caption."""
    pen = ImageDraw.Draw(drawn := picture.copy())
    size = max(_LEAST_FONT, max(picture.size) // _FONTS_ALONG_A_SIDE)
    font, line = ImageFont.load_default(size), max(2, size // 7)
    for box, index, words in boxes:
        red, green, blue = colour = colour_of(index)
        pen.rectangle(box, outline=colour, width=line)
        caption = " ".join(words.split())
        width, height = pen.textlength(caption, font) + 2 * line, size + 2 * line
        left, top = max(min(box[0], picture.width - width), 0), max(box[1] - height, 0)
        pen.rectangle((left, top, left + width, top + height), colour)
        ink = "black" if 0.299 * red + 0.587 * green + 0.114 * blue > 128 else "white"
        pen.text((left + line, top + height / 2), caption, ink, font, "lm")
    return drawn
