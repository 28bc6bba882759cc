"""Cutting a picture into tiles, and the text that stands for them, as Idefics3 and SmolVLM do."""

import math
from dataclasses import dataclass

from PIL import Image

from edgekit.bundle.vision import Tiling
from edgekit.vision.preprocess import resized


@dataclass(frozen=True)
class Tiled:
    #: The tiles row by row, and last the whole picture.
    tiles: list[Image.Image]
    text: str


def tiles_for(image: Image.Image, tiling: Tiling) -> int:
    """Returns the tiles along the longer side that cover its pixels, up to the bundle's number."""
    return min(tiling.tiles, math.ceil(max(image.size) / tiling.tile_size))


def cut(image: Image.Image, tiling: Tiling, tiles: int) -> Tiled:
    """Cuts a picture into tiles. ``tiles`` is the number along the longer side."""
    side, wide = tiling.tile_size, image.width >= image.height

    def shorter_side(of: Image.Image) -> int:
        ratio = of.width / of.height  # The reference's order of rounding decides some sizes.
        return int(side * tiles / ratio if wide else side * tiles * ratio)

    def scaled(of: Image.Image, shorter: int) -> Image.Image:
        height, width = (shorter, side * tiles) if wide else (side * tiles, shorter)
        return resized(of, height, width, tiling)

    shorter = shorter_side(image)
    image = scaled(image, max(shorter + shorter % 2, 1))
    image = scaled(image, side * max(math.ceil(shorter_side(image) / side), 1))

    slots = tiling.image_token * tiling.tokens_per_tile
    boundary = tiling.boundary_token
    overview = f"{boundary}{tiling.overview_token}{slots}{boundary}"
    if tiles == 1:
        return Tiled([image], overview)
    pieces, text = [], ""
    for row, top in enumerate(range(0, image.height, side), 1):
        for column, left in enumerate(range(0, image.width, side), 1):
            pieces.append(image.crop((left, top, left + side, top + side)))
            text += f"{boundary}<row_{row}_col_{column}>{slots}"
        text += "\n"
    return Tiled([*pieces, resized(image, side, side, tiling)], f"{text}\n{overview}")
