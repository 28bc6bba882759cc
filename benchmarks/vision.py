"""Static int8 with real weights, against ONNX Runtime's quantize_static.

    python -m benchmarks.vision --calibration photos/calibration --data photos/evaluation

Run it on an idle Linux machine with 16 GB. It takes about 40 minutes.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import click

import edgekit
from benchmarks.footprint import EDGEKIT, Run, measure
from benchmarks.timing import interleaved, ratio
from edgekit.bundle.folder import open_bundle
from edgekit.common.host import cpu_name
from edgekit.engines.onnxruntime import onnxruntime, saturates, session_options
from edgekit.tasks import task_named
from edgekit.vision.distance import Distance
from edgekit_converters.calibration.samples import InputMaker, Sample
from edgekit_converters.evaluation.graphs import Tally
from edgekit_converters.verification.timing import latency_s

MODELS = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "google/vit-base-patch16-224")
_FOLDER = click.Path(exists=True, path_type=Path)

Compute = Callable[[Sample], Sample]


def _make(model: str, photos: Path, work: Path) -> dict[str, Run]:
    floats, peer = str(work / "float"), (sys.executable, "-m", "benchmarks.quantize_static_peer")
    convert = EDGEKIT, "convert", model, "-o"
    return {
        "float": measure(*convert, floats, "--quant", "f32"),
        "edgekit": measure(*convert, str(work / "edgekit"), "--calibration", str(photos)),
        **{
            f"peer, {mode}": measure(*peer, floats, str(photos), str(work / f"peer, {mode}"), mode)
            for mode in ("defaults", "tuned")
        },
    }


def _open(path: Path, threads: int) -> Compute:
    if path.is_dir():
        compute: Compute = edgekit.load(path, threads=threads).run
        return compute
    session = onnxruntime.InferenceSession(str(path), session_options(threads))
    return lambda sample: {"output": session.run(None, sample)[0]}


def _compare(model: str, made: dict[str, Run], work: Path, data: Path, threads: int) -> None:
    runners = {name: _open(work / name, threads) for name in made}
    manifest = open_bundle(work / "float").manifest
    assert manifest.classes and manifest.preprocess
    task = task_named(manifest.task)
    maker = InputMaker(manifest.parts[0].inputs, manifest.preprocess)
    examples = task.examples(data, manifest.classes, manifest.preprocess)
    photos = [(maker.sample(picture), answer) for picture, answer in examples]
    truths = [runners["float"](sample) for sample, _ in photos]
    times = interleaved(runners, partial(latency_s, sample=photos[0][0], span_s=0.3), 15)
    for name, run in runners.items():
        distance, tally = Distance(manifest.classes), Tally(task, manifest.classes)
        for (sample, answer), truth in zip(photos, truths, strict=True):
            assert answer is not None
            distance.add(outputs := run(sample), truth)
            tally.add(outputs, answer)
        kl, agreement, _ = distance.figures.values()
        # A median of ratios is not the ratio of the medians, so only float shows its time.
        speed = f"{1000 * median(times[name]):.1f} ms"
        if name != "float":
            speed = ratio(times["float"], times[name])
        click.echo(
            f"| {model.partition('/')[2] if name == 'float' else ''} | {name} | {agreement:.1%} "
            f"| {tally.figures()['accuracy']:.1%} | {kl:.4f} | {speed} "
            f"| {made[name].seconds:.0f} | {made[name].peak_mb:,.0f} |"
        )


@click.command(help=__doc__)
@click.option("--calibration", required=True, type=_FOLDER)
@click.option("--data", required=True, type=_FOLDER)
@click.option("--model", "models", multiple=True, default=MODELS)
@click.option("--threads", default=2)
def main(calibration: Path, data: Path, models: tuple[str, ...], threads: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # All are made first, because a child's peak starts from its parent's size.
        works = {model: Path(folder, str(number)) for number, model in enumerate(models)}
        made = {model: _make(model, calibration, work) for model, work in works.items()}
        click.echo(f"{cpu_name()}{', without VNNI' * saturates()}, {threads} threads\n")
        columns = (
            "Model",
            "Graph",
            "Agreement",
            "Accuracy",
            "KL",
            "Speed",
            "Seconds",
            "Peak MB",
        )
        click.echo(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        for model, work in works.items():
            _compare(model, made[model], work, data, threads)


if __name__ == "__main__":
    main()
