"""What outlier offload buys on SmolLM2-135M, with one activation scale per tensor.

    python -m benchmarks.npu_ablation --data wikitext2-test.txt

Every row is compiled for the npu target and scored through its split prefill.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click
import numpy as np

import edgekit
from edgekit._arrays import Array
from edgekit._bundle import manifest
from edgekit._bundle.folder import Runnable, open_bundle
from edgekit._text.chat_template import template_of
from edgekit._text.loading import open_decoder
from edgekit_converters.cache import Cache
from edgekit_converters.quantizers.blocks import round_calibrated
from edgekit_converters.quantizers.formats import Grid, Matrix
from edgekit_converters.quantizers.offload import quantize_static
from edgekit_converters.quantizers.statistics import BIN_EDGES, InputStatistics
from edgekit_converters.recipe import Recipe
from edgekit_converters.targets.npu import TARGET
from edgekit_converters.text import describe, planning
from edgekit_converters.text.calibration import calibrate
from edgekit_converters.text.corpus import Windows, read_corpus
from edgekit_converters.text.evaluation import score_window
from edgekit_converters.text.float_model import FloatModel, Head, Layer
from edgekit_converters.text.forward import float_logits
from edgekit_converters.text.quality import Quality
from edgekit_converters.text.schemes import Job
from edgekit_converters.text.scratch import Scratch
from edgekit_zoo.checkpoint import Checkpoint, open_checkpoint

MODEL = "smollm2-135m"
Row = tuple[str, Runnable, Sequence[manifest.Layer]]


@dataclass(frozen=True)
class Smooth:
    """SmoothQuant at strength 0.5, wherever the scale folds into a norm or into ``up``."""

    largest: dict[str, Array]

    def embedding(self, table: Array) -> Array:
        return table

    def head(self, head: Head) -> Head:
        return head

    def layer(self, layer: Layer) -> Layer:
        qkv, gate_up, down = (
            np.sqrt(self.largest[m.name] / np.abs(m.weight).max(axis=0)).astype(np.float32)
            for m in (layer.qkv, layer.gate_up, layer.down)
        )
        rows = np.concatenate([np.ones_like(down), down])[:, None]
        return replace(
            layer,
            attention_norm=layer.attention_norm / qkv,
            qkv=replace(layer.qkv, weight=layer.qkv.weight * qkv),
            mlp_norm=layer.mlp_norm / gate_up,
            gate_up=replace(layer.gate_up, weight=layer.gate_up.weight * gate_up / rows),
            down=replace(layer.down, weight=layer.down.weight * down),
        )


def _largest(statistics: InputStatistics) -> Array:
    return np.asarray(((statistics.histogram > 0) * BIN_EDGES[1:]).max(axis=1))


def _fixed_rows(checkpoint: Checkpoint, work: Path) -> Iterator[Row]:
    """The same number of hot channels in every matrix, which no recipe asks for."""
    spec = checkpoint.spec
    settings = planning.settle(Recipe(target="npu", rotate=False), "w8a8", TARGET, spec)
    text, largest = (
        describe.describe_text(checkpoint, settings, spec.max_context),
        dict[str, Array](),
    )
    calibration = planning.read_texts(checkpoint, settings, template_of(text)).calibration
    assert calibration is not None and TARGET.text is not None
    plain = FloatModel(spec, checkpoint.weights)
    for model, hot_counts in (
        (plain, {"None": 0, "Offload: 32 hot channels in every matrix": 32}),
        (replace(plain, passes=[Smooth(largest)]), {"Smoothing": 0}),
    ):
        job = Job(checkpoint, model, settings, calibration, Scratch(work), Cache(None))
        stored: dict[str, dict[str, Matrix]] = {name: {} for name in hot_counts}
        for linear, seen in calibrate(model, calibration.windows, settings.context, job.scratch):
            largest.setdefault(linear.name, _largest(seen))
            for name, hot in hot_counts.items():
                stored[name][linear.name] = (
                    round_calibrated(linear.weight, Grid(8, 32), seen.gram, seen.tokens)
                    if linear.name == "head"
                    else quantize_static(linear.weight, seen, hot)[0]
                )
        for name, matrices in stored.items():
            folder = Path(tempfile.mkdtemp(dir=work))
            made = TARGET.text.compile(job, lambda linear, m=matrices: m[linear.name], folder)  # type: ignore[misc]
            yield name, Runnable(folder, made.parts, made.plans, text), made.layers


def _recipe_rows(work: Path) -> Iterator[Row]:
    for name, folder, rotated in (
        ("Offload, with layers pruned", work / "npu-unrotated", False),
        ("The default: rotation, inner mix, pruned offload", work / "npu", True),
    ):
        if not folder.exists():
            mix = None if rotated else 0
            edgekit.convert(MODEL, output=folder, target="npu", rotate=rotated, inner_mix=mix)
        bundle = open_bundle(folder)
        yield name, bundle.runnable, bundle.manifest.layers


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--work", default="bundles/benchmark", type=click.Path(path_type=Path))
def main(data: Path, work: Path) -> None:
    checkpoint = open_checkpoint(MODEL)
    cutter = Windows(checkpoint.tokenizer, checkpoint.spec.vocab_size, 512)
    windows = cutter.leading(read_corpus(data, None), str(data), 8)
    truths = list(float_logits(FloatModel(checkpoint.spec, checkpoint.weights), windows, 512))
    click.echo("| Treatment | KL | Hot share of input channels | Matrices with hot channels |")
    click.echo("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (_fixed_rows(checkpoint, Path(scratch)), _recipe_rows(work)):
            for name, model, layers in rows:
                decoder, quality = open_decoder(model), Quality()
                for window, truth in zip(windows, truths, strict=True):
                    score_window(quality, decoder, window, truth)
                static = [layer for layer in layers if layer.activation_scale]
                hot = [len(layer.hot_channels) for layer in static]
                share = sum(hot) / sum(layer.shape[1] for layer in static)
                counted = f"{np.count_nonzero(hot)} of {len(hot)}"
                click.echo(f"| {name} | {quality.kl:.4f} | {share:.1%} | {counted} |")


if __name__ == "__main__":
    main()
