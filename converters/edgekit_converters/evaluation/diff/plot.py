"""Drawing the errors of all layers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit.files.writing import SIGNATURE, FileKind, check_writable, replacing
from edgekit_converters.evaluation.diff.errors import LayerError

_PLOT = FileKind("a plot", (".png", ".svg", ".pdf"))
_NAMED = 3


def check_drawable(path: Path) -> None:
    need("matplotlib", "plots")
    if path.suffix.lower() not in _PLOT.suffixes:
        raise InputError(f"--plot takes a {', '.join(_PLOT.suffixes)} file.")
    check_writable(path, _PLOT)


def draw(layers: Sequence[LayerError], title: str, path: Path) -> None:
    figure = need("matplotlib.figure", "plots").Figure(figsize=(10, 4.5), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(layers))
    isolated = 100 * np.array([layer.isolated for layer in layers], float)
    accumulated = 100 * np.array([layer.accumulated for layer in layers], float)
    axes.plot(places, accumulated, color="#b3541e", marker=".", label="In the whole model")
    axes.bar(places, isolated, color="#2f6690", label="Alone, given the float input")
    for rank, place in enumerate(np.argsort(-np.nan_to_num(isolated))[:_NAMED]):
        axes.annotate(
            layers[place].name,
            (place, isolated[place]),
            (place, 0.95 - 0.07 * rank),
            textcoords=("data", "axes fraction"),
            ha="left" if place < len(layers) / 2 else "right",
            arrowprops={
                "arrowstyle": "-",
                "color": "grey",
                "lw": 0.6,
                "relpos": (place >= len(layers) / 2, 0),
            },
            parse_math=False,
        )
    axes.margins(y=0.35)
    axes.set(xlabel="Layer, in running order", ylabel="Error of its output, %")
    axes.set_title(title, parse_math=False, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with replacing(path, _PLOT) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=130, metadata={"Creator": SIGNATURE})
