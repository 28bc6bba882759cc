from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edgekit._cli.verb import Verb, print_json, threads_option


@click.command("eval", cls=Verb)
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("--data", required=True, type=click.Path(path_type=Path), help="Text to score.")
@click.option("--source", help="The float checkpoint.  [default: the recorded one, if at hand]")
@click.option("--base", help="The checkpoint under a LoRA adapter.")
@click.option("--windows", type=click.IntRange(1), help="Score only the first N.  [default: all]")
@click.option("--window-tokens", type=click.IntRange(4), help="Window length.  [default: 512]")
@threads_option
def evaluate(bundle: Path, data: Path, as_json: bool, **options: Any) -> None:
    """Measure perplexity, and distance from the float source."""
    from edgekit._cli.terminal import print_table, progress_bars
    from edgekit_converters import evaluation

    with progress_bars():
        result = evaluation.evaluate(bundle, data, **options)
    if as_json:
        print_json(asdict(result))
        return

    def figure(name: str, style: str) -> str:
        return format(getattr(result, name), style) if name not in result.unmeasured else "n/a"

    scored = f"{result.tokens:,} tokens in {result.windows} windows of {result.window_tokens}"
    print_table(
        [
            ("Scored", scored),
            ("Perplexity", figure("perplexity", ".3f")),
            ("Float perplexity", figure("float_perplexity", ".3f")),
            ("KL from float", figure("kl", ".3g")),
            ("Top-1 agreement", figure("top1_agreement", ".1%")),
            *(("Why n/a", reason) for reason in dict.fromkeys(result.unmeasured.values())),
        ]
    )
