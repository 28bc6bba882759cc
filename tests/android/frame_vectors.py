"""Raw frames and what Python makes of them, for the Kotlin and Dart tests."""

import numpy as np
from PIL import Image, ImageDraw

import edgekit
from edgekit_zoo.vision.drawings import drawing

_LAYOUTS = (
    ("nv21", 90, "full"),
    ("nv12", 270, "limited"),
    ("i420", 180, "full"),
    ("rgba", 90, "full"),
    ("bgra", 0, "full"),
)


def _raw(picture, pixel_format, stride):
    """Returns the bytes of a picture whose sides are even."""
    if pixel_format in ("rgba", "bgra"):
        planes = [np.asarray(picture.convert("RGBA"))[..., list(map("rgba".find, pixel_format))]]
    else:
        y, u, v = picture.convert("YCbCr").split()
        y, u, v = map(np.asarray, (y, u.reduce(2), v.reduce(2)))
        chroma = {"nv21": [np.dstack([v, u])], "nv12": [np.dstack([u, v])], "i420": [u, v]}
        planes = [y, *chroma[pixel_format]]
    rows = [plane.reshape(len(plane), -1) for plane in planes]
    share = stride / rows[0].shape[1]
    gaps = [round(plane.shape[1] * (share - 1)) for plane in rows]
    return b"".join(
        np.pad(plane, [(0, 0), (0, n)]).tobytes() for plane, n in zip(rows, gaps, strict=True)
    )


def frames(folder):
    """Gives the scores of ``folder / "classifier"`` for frames with gaps between their rows."""
    model, picture = edgekit.load(folder / "classifier"), drawing(0).resize((96, 70))
    for pixel_format, rotation, colour_range in _LAYOUTS:
        stride = 400 if pixel_format in ("rgba", "bgra") else 112
        (file := folder / f"frame.{pixel_format}").write_bytes(_raw(picture, pixel_format, stride))
        layout = {"width": 96, "height": 70, "format": pixel_format, "rotation": rotation}
        layout |= {"stride": stride, "colour_range": colour_range}
        found = model.predict(edgekit.Frame(file.read_bytes(), **layout))
        yield {"file": file.name, **layout, "scores": [[p.label, p.score] for p in found]}


def sightings(folder):
    """Writes a scene as a phone that is held upright sees it, with its sensor on its side."""
    scene = Image.linear_gradient("L").resize((720, 1280)).point(lambda level: 30 + level // 6)
    pen = ImageDraw.Draw(scene := scene.convert("RGB"))
    pen.ellipse((160, 320, 290, 480), "lime")
    pen.ellipse((430, 800, 560, 960), "red")
    scene.save(folder / "scene.png")
    (folder / "scene.nv21").write_bytes(_raw(scene.rotate(90, expand=True), "nv21", 1344))
    for bundle in ("classifier", "detector"):
        found = edgekit.load(folder / bundle).predict(scene)
        yield [{"label": p.label, "score": p.score, "box": getattr(p, "box", None)} for p in found]
