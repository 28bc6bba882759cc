"""What the plots of commands share."""

from pathlib import Path
from typing import Any

from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit.files.writing import SIGNATURE, FileKind, check_writable, replacing

_PLOT = FileKind("a plot", (".png", ".svg", ".pdf"))


def check_drawable(path: Path) -> None:
    need("matplotlib", "plots")
    if path.suffix.lower() not in _PLOT.suffixes:
        raise InputError(f"--plot takes a {', '.join(_PLOT.suffixes)} file.")
    check_writable(path, _PLOT)


def new_figure() -> Any:
    return need("matplotlib.figure", "plots").Figure(figsize=(10, 4.5), layout="constrained")


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path, _PLOT) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=130, metadata={"Creator": SIGNATURE})
