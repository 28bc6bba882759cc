"""Seeded pictures, for when there are no photos.

Shapes cover each other, with sizes that follow a power law. This "dead leaves" model has the
edges and the spectrum of natural scenes, and no meaning.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_SHAPES = 400
#: Width over height. The first is that of a bundle's probe.
PROPORTIONS = (1, 4 / 3, 9 / 16, 3, 1 / 4)


def shaped_drawing(seed: int, side: int = 256) -> Image.Image:
    """Returns a drawing whose longer side is given. Seeds in a row give each of ``PROPORTIONS``."""
    ratio = PROPORTIONS[seed % len(PROPORTIONS)]
    return drawing(seed, side).crop(
        (0, 0, round(side * min(ratio, 1)), round(side / max(ratio, 1)))
    )


def drawing(seed: int, side: int = 256) -> Image.Image:
    random = np.random.RandomState(seed)  # A frozen generator.
    contrast, tint = random.uniform(25, 80), random.uniform(70, 170) + random.normal(0, 25, 3)
    palette = tint + random.normal(0, contrast, (8, 1)) + random.normal(0, contrast / 2, (8, 3))
    image = Image.new("RGB", (side, side), tuple(tint.clip(0, 255).astype(int)))
    pen = ImageDraw.Draw(image)
    smallest = random.uniform(0.01, 0.06)
    for radius in side * smallest / np.sqrt(random.uniform(1e-3, 1, random.randint(20, _SHAPES))):
        centre = random.uniform(0, side, 2)
        colour = palette[random.randint(len(palette))] + random.normal(0, 12, 3)
        fill = tuple(colour.clip(0, 255).astype(int))
        if random.rand() < 0.5:
            half = radius * random.uniform(0.4, 1, 2)
            pen.ellipse([*(centre - half), *(centre + half)], fill)
        else:
            corners = centre + random.normal(0, radius, (random.randint(3, 6), 2))
            pen.polygon(corners.ravel().tolist(), fill)
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 1.2))))
    grain = random.normal(0, random.uniform(0, 6), (side, side, 1))
    return Image.fromarray((blurred + grain).clip(0, 255).astype(np.uint8))
