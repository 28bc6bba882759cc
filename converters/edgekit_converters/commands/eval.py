from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edgekit._cli.verb import Verb, fallback_option, print_json, threads_option
from edgekit._errors import InputError

_FIGURES = {
    "perplexity": ("Perplexity", ".3f"),
    "float_perplexity": ("Float perplexity", ".3f"),
    "accuracy": ("Accuracy", ".1%"),
    "float_accuracy": ("Float accuracy", ".1%"),
    "mean_iou": ("Mean IoU", ".1%"),
    "float_mean_iou": ("Float mean IoU", ".1%"),
    "kl": ("KL from float", ".3g"),
    "top1_agreement": ("Top-1 agreement", ".1%"),
    "relative_error": ("Relative error", ".2%"),
}
_ONLY_FOR_TEXT = ("base", "windows", "window_tokens")


@click.command("eval", cls=Verb)
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option(
    "--data",
    required=True,
    type=click.Path(path_type=Path),
    help="Text, or photos with class folders or a labels.csv.",
)
@click.option("--source", help="The float checkpoint.  [default: the recorded one, if at hand]")
@click.option("--base", help="The checkpoint under a LoRA adapter.")
@click.option("--windows", type=click.IntRange(1), help="Score only the first N.  [default: all]")
@click.option("--window-tokens", type=click.IntRange(4), help="Window length.  [default: 512]")
@threads_option
@fallback_option
def evaluate(bundle: Path, data: Path, allow_fallback: bool, as_json: bool, **options: Any) -> None:
    """Measure perplexity or accuracy, and distance from the float source."""
    from edgekit._cli.terminal import print_table, progress_bars
    from edgekit._load import open_to_run
    from edgekit_converters.graphs import evaluation as graphs
    from edgekit_converters.text import evaluation as text

    opened = open_to_run(bundle, allow_fallback)
    with progress_bars():
        if opened.manifest.task == "text":
            result = asdict(text.evaluate(opened, data, **options))
            scored = "{tokens:,} tokens in {windows} windows of {window_tokens}"
        else:
            for key in _ONLY_FOR_TEXT:
                if options.pop(key):
                    raise InputError(f"--{key.replace('_', '-')} is for language models.")
            result, scored = asdict(graphs.evaluate(opened, data, **options)), "{samples:,} samples"
    if as_json:
        print_json(result)
        return
    reasons = {k: why for k, why in result["unmeasured"].items() if "no such figure" not in why}
    rows = [
        (title, "n/a" if key in reasons else format(result[key], style))
        for key, (title, style) in _FIGURES.items()
        if key in reasons or result.get(key) is not None
    ]
    whys = (("Why n/a", reason) for reason in dict.fromkeys(reasons.values()))
    print_table([("Scored", scored.format(**result)), *rows, *whys])
