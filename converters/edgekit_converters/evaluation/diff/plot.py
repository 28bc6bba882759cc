"""Drawing the errors of all layers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgekit_converters.evaluation.diff.errors import LayerError
from edgekit_converters.evaluation.plots import new_figure, save_figure

_NAMED = 3


def draw(layers: Sequence[LayerError], title: str, path: Path) -> None:
    figure = new_figure()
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
    save_figure(figure, path)
