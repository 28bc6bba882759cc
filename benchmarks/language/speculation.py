"""Default speculation against plain decode: with prompt lookup alone, and with a bundled draft.

    python -m benchmarks.language.speculation BUNDLE

Run it on an idle machine. Replies are timed after their first token.
"""

import time
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import click
import yaml

import edgekit
from benchmarks.harness.timing import settle
from edgekit.bundle.folder import open_bundle

_PIECES_PER_TURN = 12
PROMPTS = yaml.safe_load(Path(__file__).with_name("prompts.yaml").read_text("utf-8"))


def chat_tokens_per_s(model: edgekit.TextModel, **sampling: Any) -> float:
    """Returns the rate of decode over all the chat prompts."""
    replies = [_decode({"": model}, prompt, 64, sampling, None)[""] for prompt in PROMPTS["chat"]]
    return sum(len(ids) - 1 for _, ids in replies) / sum(seconds for seconds, _ in replies)


def _decode(
    models: dict[str, edgekit.TextModel],
    prompt: str,
    tokens: int,
    sampling: dict[str, Any],
    pieces: int | None = _PIECES_PER_TURN,
) -> dict[str, tuple[float, list[int]]]:
    """The models take short turns, so that a busy moment of the machine hits all of them."""
    streams = {
        way: model.stream(prompt, max_tokens=tokens, seed=0, **sampling)
        for way, model in models.items()
    }
    seconds = dict.fromkeys(streams, 0.0)
    for stream in streams.values():
        next(stream)
    while going := [way for way, stream in streams.items() if stream.reply is None]:
        for way in going:
            settle()
            start = time.perf_counter()
            list(islice(streams[way], pieces))
            seconds[way] += time.perf_counter() - start
    return {way: (seconds[way], s.reply.token_ids) for way, s in streams.items() if s.reply}


def _compare(
    name: str,
    models: dict[str, edgekit.TextModel],
    prompts: list[str],
    tokens: int,
    temperature: float,
) -> None:
    """The first model is the one alone."""
    runs: dict[str, list[tuple[float, list[int]]]] = {way: [] for way in models}
    for prompt in prompts:
        for way, run in _decode(models, prompt, tokens, {"temperature": temperature}).items():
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
            f"| {name} | {temperature} | {way} | {median(each):.2f}\u00d7 "
            f"| {min(each):.2f} to {max(each):.2f} | {totals[way]:.1f} / {totals[alone]:.1f} "
            f"| {same} of {len(each)} |"
        )


@click.command(help=__doc__)
@click.argument("bundle", type=click.Path(exists=True, path_type=Path))
@click.option("--tokens", default=128)
@click.option("--temperature", "temperatures", multiple=True, default=[0.0, 1.0])
def main(bundle: Path, tokens: int, temperatures: list[float]) -> None:
    load = partial(edgekit.load, bundle, threads=2)
    models = {"alone": load(draft=False, prompt_lookup=False), "Lookup": load(draft=False)}
    models |= {"Lookup and draft": load()} if open_bundle(bundle).manifest.draft else {}
    for model in models.values():
        model.generate("Hello", max_tokens=4)
    click.echo(
        "| Prompts | Temperature | With | Median | Of single replies | Tokens/s | Same reply |"
    )
    click.echo("|---" * 7 + "|")
    for name, texts in PROMPTS.items():
        for temperature in temperatures:
            _compare(name.capitalize(), models, texts, tokens, temperature)


if __name__ == "__main__":
    main()
