import math
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edgekit.cli.command import PATH, Command, bundle_argument, print_json
from edgekit.cli.terminal import print_table, progress_bars
from edgekit.errors import InputError


@click.command(cls=Command, context_settings={"show_default": True})
@bundle_argument
@click.option("--data", type=PATH, help="Photos, arrays or text to run.  [default: built in]")
@click.option("--source", help="The float model to compare with.  [default: the recorded one]")
@click.option("--base", help="The checkpoint that a LoRA adapter was trained on.")
@click.option("--samples", "count", type=click.IntRange(1, 256), default=8, help="Inputs to run.")
@click.option("--top", type=click.IntRange(1), default=10, help="How many of the worst to list.")
@click.option("--plot", type=PATH, help="Draw all layers into a .png, .svg or .pdf file.")
def diff(bundle: Path, top: int, plot: Path | None, as_json: bool, **options: Any) -> None:
    """Find the layers where a bundle departs from its float source.

    "Alone" is a layer's relative error when it is given the float model's input. "Accumulated"
    includes what the layers before it have lost.
    """
    from edgekit.bundle.folder import open_bundle
    from edgekit_converters.evaluation.diff.graphs import graph_errors
    from edgekit_converters.evaluation.diff.plot import draw
    from edgekit_converters.evaluation.diff.text import text_errors
    from edgekit_converters.evaluation.plots import check_drawable

    if plot:
        check_drawable(plot)
    opened = open_bundle(bundle)
    if opened.manifest.embedding:
        raise InputError("diff takes no embedding model. `edgekit eval` compares its vectors.")
    with progress_bars(), tempfile.TemporaryDirectory(prefix="edgekit-") as scratch:
        if opened.manifest.text:
            layers = text_errors(opened, scratch=Path(scratch), **options)
        elif options.pop("base"):
            raise InputError("--base is for language models.")
        else:
            layers = graph_errors(opened, scratch=Path(scratch), **options)
    if plot:
        draw(layers, f"{bundle.name} ({opened.manifest.quant}) against float", plot)
    worst = sorted(layers, key=lambda x: -(math.inf if x.isolated is None else x.isolated))[:top]
    if as_json:
        every, names = list(map(asdict, layers)), [layer.name for layer in worst]
        print_json({"layers": every, "worst": names, "plot": plot and str(plot)})
        return

    def percent(error: float | None) -> str:
        return "not finite" if error is None else f"{error:.2%}"

    print_table(
        ((x.name, x.bits, percent(x.isolated), percent(x.accumulated)) for x in worst),
        header=(f"Worst {len(worst)} of {len(layers)} layers", "Bits", "Alone", "Accumulated"),
    )
