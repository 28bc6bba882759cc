"""Models from picture to picture whose layers feel the picture's edges, with what they give."""

import numpy as np
from PIL import Image, ImageDraw

from tests.support import graphs

_PADDED = "<pads = [1, 1, 1, 1]>"
_ENDINGS = {
    "deep": "y = Identity (large)",
    "pooled": "mean = GlobalAveragePool (large)\n part = Mul (mean, share)\n y = Sub (large, part)",
    "strided": """mean = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (large)
        coarse = Resize (mean, , scales)
        y = Max (large, coarse)""",
    "fixed": "y = Reshape (large, shape)",
}
_WEIGHTS = {
    "pooled": {"share": 0.1},
    "strided": {"scales": [1.0, 1, 4, 4]},
    "fixed": {"shape": [1, 3, 64, 64]},
}


def save(path, kind="deep", side=32):
    """Saves a model of four padded layers, which doubles a picture's size.

    ``pooled`` also looks at all of its input, ``strided`` takes only even sizes, and ``fixed`` no
    size but a tile's. With ``side="N"`` the height and width are open.
    """
    height, width = ("H", "W") if side == "N" else (side, side)
    text = f"""(float[1, 3, {height}, {width}] x) => (float[1, 3, A, B] y) {{
        a = Conv {_PADDED} (x, w1, b1)
        b = Relu (a)
        c = Conv {_PADDED} (b, w2, b1)
        d = Relu (c)
        e = Conv {_PADDED} (d, w2, b1)
        f = Relu (e)
        g = Conv {_PADDED} (f, w3)
        plain = Conv (x, copy)
        blocks = Add (g, plain)
        large = DepthToSpace <blocksize = 2, mode = "CRD"> (blocks)
        {_ENDINGS[kind]}
    }}"""
    weights = {"w1": graphs.normal(8, 3, 3, 3) / 4, "w2": graphs.normal(8, 8, 3, 3) / 6}
    weights |= {"w3": graphs.normal(12, 8, 3, 3) / 150, "b1": graphs.normal(8) / 2}
    weights |= {"copy": np.repeat(np.eye(3), 4, axis=0).reshape(12, 3, 1, 1)}
    weights |= _WEIGHTS.get(kind, {})
    return graphs.save(path, text, **weights)


def truth(folder, picture, kind="deep"):
    """Returns the levels that ONNX Runtime gives for the whole picture at once."""
    source = save(folder / "open.onnx", "deep" if kind == "fixed" else kind, "N")
    x = np.asarray(picture, "f4").transpose(2, 0, 1)[None] / 255
    return 255 * graphs.run(source, x=x)[0][0].transpose(1, 2, 0).clip(0, 1)


def logo(colour=(255, 255, 255), hidden=(0, 0, 0)):
    """Returns a disc on a transparent ground, whose pixels have the ``hidden`` colour."""
    picture = Image.new("RGBA", (70, 40), (*hidden, 0))
    ImageDraw.Draw(picture).ellipse((8, 6, 38, 34), (*colour, 255))
    return picture
