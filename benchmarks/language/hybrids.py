"""Hybrid and state-space models, with seeded weights in published shapes.

    python -m benchmarks.language.hybrids speed      # against llama.cpp, on our Q8_0 file
    python -m benchmarks.language.hybrids context    # decode speed and memory, against the context

Seeded weights take as long as trained ones, and say nothing about quality.
"""

import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import click

from benchmarks.harness.bundles import seeded_bundles
from benchmarks.harness.timing import Workload, interleaved, ratio
from benchmarks.peers.contest import WORKLOADS, Contest
from edgekit.bundle.folder import open_bundle
from edgekit.common.host import peak_rss_bytes
from edgekit.common.plugins import need
from edgekit.llm.loading import open_decoder
from edgekit.llm.session import Session

_ATTENDING = (2, 5, 8, 10, 12, 14)
_SHAPES: dict[str, dict[str, Any]] = {
    "Qwen3.5-0.8B": {
        "model_type": "qwen3_5_text",
        "vocab_size": 248_320,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
    },
    "LFM2-350M": {
        "model_type": "lfm2",
        "vocab_size": 65_536,
        "hidden_size": 1024,
        "intermediate_size": 6656,
        "num_hidden_layers": 16,
        "num_attention_heads": 16,
        "layer_types": ["full_attention" if n in _ATTENDING else "conv" for n in range(16)],
    },
}
_SMOL = {"vocab_size": 49_152, "max_position_embeddings": 32_768}
_LAYERS = {**_SMOL, "hidden_size": 576, "intermediate_size": 1536, "head_dim": 64}
_LAYERS |= {"num_attention_heads": 9, "num_key_value_heads": 3}
#: All have about 135 million parameters.
_OF_ONE_SIZE: dict[str, dict[str, Any]] = {
    "Transformer": {"model_type": "llama", **_LAYERS, "num_hidden_layers": 30},
    "Hybrid": {
        "model_type": "qwen3_5_text",
        **_LAYERS,
        "num_hidden_layers": 26,
        **{f"linear_num_{of}_heads": 4 for of in ("key", "value")},
    },
    "Mamba-2": {
        "model_type": "mamba2",
        **_SMOL,
        "hidden_size": 768,
        "num_hidden_layers": 26,
        "num_heads": 24,
        "n_groups": 1,
        "initializer_range": 0.02,  # Like the others. With its own 0.1, any rounding is chaos.
    },
}
_CONTEXTS = 1000, 4000, 16_000
_THREADS = 2


def _print_speed(work: Path, rounds: int) -> None:
    click.echo("| Shape | Prefill | Decode |\n|---|---|---|")
    for name, shape in _SHAPES.items():
        ours, theirs = seeded_bundles(name, shape, work, "cpu", "gguf")
        paths = {"w8": ours, "Q8_0": theirs / "model.gguf"}
        contest, cells = Contest({"w8": ["Q8_0"]}, paths, _THREADS, rounds), []
        for workload in (WORKLOADS["Prefill"], Workload(1, 32)):
            sessions = {side: contest.fastest(side, workload) for side in paths}
            rates = interleaved(sessions, workload.tokens_per_s, rounds)
            speeds = " / ".join(f"{median(rates[side]):.1f}" for side in paths)
            cells.append(f"{ratio(rates['w8'], rates['Q8_0'])}; {speeds}")
        click.echo(f"| {name} | {' | '.join(cells)} |")


@cache
def _session(bundle: Path, context: int) -> Session:
    model = open_bundle(bundle).decoder
    return open_decoder(model, threads=_THREADS, context=context + 100)


def _rate_and_peak(bundle: Path, context: int) -> tuple[float, float]:
    """Returns the tokens per second of decode, and the peak MB of the process that it runs in."""
    rate = Workload(context, 64).tokens_per_s(_session(bundle, context))
    return rate, (peak_rss_bytes() or 0) / 1e6


def _points(bundle: Path, rounds: int) -> list[tuple[float, float]]:
    """Each context has a process of its own, and they take turns."""
    with ExitStack() as held:
        askers = {}
        for context in _CONTEXTS:
            process = held.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            askers[str(context)] = partial(process.submit, _rate_and_peak, bundle, context)
        runs = interleaved(askers, lambda ask: ask().result(), rounds)
    return [(median(rate for rate, _ in each), each[-1][1]) for each in runs.values()]


def _plot_contexts(work: Path, rounds: int) -> None:
    figure = need("matplotlib.figure", "plots").Figure((8, 3), layout="constrained")
    plots = figure.subplots(1, 2)
    for name, shape in _OF_ONE_SIZE.items():
        [bundle] = seeded_bundles(name, shape, work, "cpu")
        points = _points(bundle, rounds)
        click.echo(f"| {name} | " + " | ".join(f"{r:.0f}, {mb:.0f}" for r, mb in points) + " |")
        for plot, values in zip(plots, zip(*points, strict=True), strict=True):
            plot.plot(_CONTEXTS, values, marker="o", label=name)
    for plot, title in zip(plots, ("Decode, tokens per second", "Peak MB"), strict=True):
        plot.set(title=title, xlabel="Tokens in the context", xticks=_CONTEXTS, ylim=(0, None))
    plots[0].legend()
    figure.savefig(work / "context.png")


@click.command(help=__doc__)
@click.argument("table", type=click.Choice(["speed", "context"]))
@click.option("--work", default="bundles/benchmark", type=click.Path(path_type=Path))
@click.option("--rounds", default=7, type=click.IntRange(2))
def main(table: str, work: Path, rounds: int) -> None:
    warnings.simplefilter("ignore")
    work.mkdir(parents=True, exist_ok=True)
    (_print_speed if table == "speed" else _plot_contexts)(work, rounds)


if __name__ == "__main__":
    main()
