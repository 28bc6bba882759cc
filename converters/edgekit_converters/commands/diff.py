import math
import tempfile
from dataclasses import asdict
from pathlib import Path

import click

from edgekit.cli.command import Command, print_json
from edgekit.errors import InputError

_PATH = click.Path(path_type=Path)


@click.command(cls=Command)
@click.argument("bundle", type=_PATH)
@click.option("--data", type=_PATH, help="Photos, arrays or text.  [default: built in]")
@click.option("--source", help="The float model.  [default: the recorded one, if at hand]")
@click.option("--base", help="The checkpoint under a LoRA adapter.")
@click.option("--samples", type=click.IntRange(1, 256), default=8, show_default=True)
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="Layers shown.")
@click.option("--plot", type=_PATH, help="Draw all layers into a .png, .svg or .pdf file.")
def diff(
    bundle: Path,
    data: Path | None,
    source: str | None,
    base: str | None,
    samples: int,
    top: int,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Find the layers where a bundle departs from its float source."""
    from edgekit.bundle.folder import open_bundle
    from edgekit.cli.terminal import print_table, progress_bars
    from edgekit_converters.evaluation.diff.graphs import graph_errors
    from edgekit_converters.evaluation.diff.plot import check_drawable, draw
    from edgekit_converters.evaluation.diff.text import text_errors

    if plot:
        check_drawable(plot)
    opened = open_bundle(bundle)
    with progress_bars(), tempfile.TemporaryDirectory(prefix="edgekit-") as scratch:
        if opened.manifest.text:
            layers = text_errors(opened, data, source, base, samples, Path(scratch))
        elif base:
            raise InputError("--base is for language models.")
        else:
            layers = graph_errors(opened, data, source, samples, Path(scratch))
    if plot:
        draw(layers, f"{bundle.name} ({opened.manifest.quant}) against float", plot)
    worst = sorted(layers, key=lambda x: -(math.inf if x.isolated is None else x.isolated))[:top]
    if as_json:
        names = [layer.name for layer in worst]
        print_json(
            {"layers": list(map(asdict, layers)), "worst": names, "plot": plot and str(plot)}
        )
        return

    def percent(error: float | None) -> str:
        return "not finite" if error is None else f"{error:.2%}"

    print_table(
        ((x.name, x.bits, percent(x.isolated), percent(x.accumulated)) for x in worst),
        header=(f"Worst {len(worst)} of {len(layers)} layers", "Bits", "Alone", "Accumulated"),
    )
