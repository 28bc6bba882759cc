"""Small and transparent pictures for an ``ImageModel``, for the Kotlin tests."""

import numpy as np
from PIL import Image

import edgekit
from edgekit_zoo.vision.drawings import drawing
from tests.android.runtimes import on_both_runtimes
from tests.support import upscalers

_SIZES = {
    "deep": [(1, 1), (5, 3), (7, 70)],
    "pooled": [(20, 11)],
    "strided": [(76, 50)],
    "fixed": [(9, 20), (8, 70)],
}


def small_and_clear_pictures(folder):
    def cases(bundles, name, picture, expected):
        picture.save(folder / f"{name}.png")
        expected.save(folder / f"{name}-made.png")
        for bundle in bundles:
            yield {"bundle": bundle, "picture": f"{name}.png", "expected": f"{name}-made.png"}

    for kind, sizes in _SIZES.items():
        source = upscalers.save(folder / f"sources/{kind}.onnx", kind)
        bundles = on_both_runtimes(source, folder / kind, preprocess="unit")
        for width, height in sizes:
            picture = drawing(2).resize((width, height))
            levels = np.rint(upscalers.truth(folder / "sources", picture, kind)).astype(np.uint8)
            yield from cases(bundles, f"{kind}-{width}", picture, Image.fromarray(levels))
        logo = drawing(1).resize((71, 21))  # The strided model takes no such size.
        logo.putalpha(upscalers.logo().getchannel("A").reduce(2).resize(logo.size))
        yield from cases(bundles, f"{kind}-logo", logo, edgekit.load(folder / kind).predict(logo))
