"""Decoding with a draft and with prompt lookup, against SmolLM2-1.7B alone.

    python -m benchmarks.language.speculation

Run it on an idle machine with 12 GB. Replies are greedy, and are timed after their first token.
"""

import time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import click
import yaml

import edgekit
from benchmarks.harness.bundles import WORK, bundle_at
from benchmarks.harness.timing import settle

_PIECES_PER_TURN = 12


def _decode(
    models: dict[str, edgekit.TextModel], prompt: str, tokens: int
) -> dict[str, tuple[float, list[int]]]:
    """The models take short turns, so that a busy moment of the machine hits all of them."""
    streams = {way: model.stream(prompt, max_tokens=tokens) for way, model in models.items()}
    seconds = dict.fromkeys(streams, 0.0)
    for stream in streams.values():
        next(stream)
    while going := [way for way, stream in streams.items() if stream.reply is None]:
        for way in going:
            settle()
            start = time.perf_counter()
            list(islice(streams[way], _PIECES_PER_TURN))
            seconds[way] += time.perf_counter() - start
    return {way: (seconds[way], s.reply.token_ids) for way, s in streams.items() if s.reply}


def _compare(
    name: str, models: dict[str, edgekit.TextModel], prompts: list[str], tokens: int, rounds: int
) -> None:
    """The first model is the one alone."""
    runs: dict[str, list[tuple[float, list[int]]]] = {way: [] for way in models}
    for prompt in prompts * rounds:
        for way, run in _decode(models, prompt, tokens).items():
            runs[way].append(run)
    rates = {way: [(len(ids) - 1) / s for s, ids in own] for way, own in runs.items()}
    totals = {
        way: sum(len(ids) - 1 for _, ids in own) / sum(s for s, _ in own)
        for way, own in runs.items()
    }
    alone, *others = models
    for way in others:
        each = [ours / theirs for ours, theirs in zip(rates[way], rates[alone], strict=True)]
        same = sum(a[1] == b[1] for a, b in zip(runs[way], runs[alone], strict=True))
        click.echo(
            f"| {name} | {way} | {totals[way] / totals[alone]:.2f}\u00d7 "
            f"| {min(each):.2f} to {max(each):.2f} | {totals[way]:.1f} / {totals[alone]:.1f} "
            f"| {same} of {len(each)} |"
        )


@click.command(help=__doc__)
@click.option("--work", default=WORK, type=click.Path(path_type=Path))
@click.option(
    "--prompts", default=Path(__file__).with_name("prompts.yaml"), type=click.Path(path_type=Path)
)
@click.option("--model", "source", default="smollm2-1.7b")
@click.option("--tokens", default=128)
@click.option("--rounds", default=1)
def main(work: Path, prompts: Path, source: str, tokens: int, rounds: int) -> None:
    load = partial(edgekit.load, bundle_at(work, source, "cpu", "w8"), threads=2)
    ways: dict[str, dict[str, Any]] = {
        "alone": {},
        "`--draft`": {"draft": bundle_at(work, "smollm2-135m", "cpu", "w8")},
        "`--prompt-lookup`": {"prompt_lookup": True},
    }
    models = {way: load(**options) for way, options in ways.items()}
    for model in models.values():
        model.generate("Hello", max_tokens=4)
    click.echo("| Prompts | With | Speed | Of single replies | Tokens/s | Same reply |")
    click.echo("|---" * 6 + "|")
    for name, texts in yaml.safe_load(prompts.read_text("utf-8")).items():
        _compare(name.capitalize(), models, texts, tokens, rounds)


if __name__ == "__main__":
    main()
