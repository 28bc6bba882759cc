"""Static int8 with real weights, against float and ONNX Runtime's quantize_static.

    python -m benchmarks.vision.int8 --calibration photos/calibration --data photos/evaluation

Run it on an idle Linux machine. It takes about five minutes for each model.
"""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

import click

import edgekit
from benchmarks.harness.commands import FOLDER
from benchmarks.harness.timing import interleaved, ratio
from edgekit.bundle.folder import open_bundle
from edgekit.common.host import cpu_name
from edgekit.engines.onnxruntime import onnxruntime, saturates, session_options
from edgekit_converters.calibration.samples import InputMaker, Sample
from edgekit_converters.tasks import graph_task
from edgekit_converters.toolchains.contained import reused_workers
from edgekit_converters.verification.timing import latency_s

MODELS = ("mobilenetv3-small", "mobilenetv3-large", "mobilenetv4-small")
_FLOAT, _ALL_NARROW, _PEER = "cpu f32", "cpu w8a8, all layers", "peer"

Compute = Callable[[Sample], Sample]


def _make(model: str, targets: tuple[str, ...], photos: Path, work: Path) -> list[str]:
    """Returns the names of what it made."""
    names = []
    for target in dict.fromkeys(("cpu", *targets)):
        for quant, calibration in (("f32", None), ("w8a8", photos)):
            names.append(name := f"{target} {quant}")
            edgekit.convert(
                model, output=work / name, target=target, quant=quant, calibration=calibration
            )
    with suppress(edgekit.VerificationError):
        edgekit.convert(
            model, output=work / _ALL_NARROW, calibration=photos, max_wide_share=0, keep=True
        )
    peer = sys.executable, "-m", "benchmarks.peers.quantize_static"
    subprocess.run([*peer, work / _FLOAT, photos, work / _PEER], check=True, capture_output=True)
    return [*names, _ALL_NARROW, _PEER]


def _open(path: Path, threads: int) -> Compute:
    if path.is_dir():
        compute: Compute = edgekit.load(path, threads=threads).run
        return compute
    session = onnxruntime.InferenceSession(str(path), session_options(threads))
    return lambda sample: {"output": session.run(None, sample)[0]}


def _compare(model: str, names: list[str], work: Path, data: Path, threads: int) -> None:
    runners = {name: _open(work / name, threads) for name in names}
    manifest = open_bundle(work / _FLOAT).manifest
    task, meaning = graph_task(manifest.task), manifest.meaning
    maker = InputMaker(manifest.parts[0].inputs, manifest.preprocess)
    photos = [(maker.sample(picture), answer) for picture, answer in task.examples(data, meaning)]
    truths = [runners[_FLOAT](sample) for sample, _ in photos]
    times = interleaved(runners, partial(latency_s, sample=photos[0][0], span_s=0.2), 15)
    fastest_float = min((name for name in names if "f32" in name), key=lambda n: median(times[n]))
    for name, run in runners.items():
        distance, tally = task.distance(meaning), task.tally(meaning, maker.ports)
        for (sample, answer), truth in zip(photos, truths, strict=True):
            distance.add(outputs := run(sample), truth)
            tally.add(None, answer, outputs, run)
        kl, agreement, _ = distance.figures.values()
        # A median of ratios is not the ratio of the medians, so only one row shows its time.
        speed = ratio(times[fastest_float], times[name])
        if name == fastest_float:
            speed = f"{1000 * median(times[name]):.1f} ms"
        path = work / name
        size = open_bundle(path).size_bytes if path.is_dir() else path.stat().st_size
        click.echo(
            f"| {model if name == _FLOAT else ''} | {name} | {size / 1e6:.1f} | {agreement:.1%} "
            f"| {tally.figures()['accuracy']:.1%} | {kl:.4f} | {speed} |"
        )


@click.command(help=__doc__)
@click.option("--calibration", required=True, type=FOLDER)
@click.option("--data", required=True, type=FOLDER)
@click.option("--model", "models", multiple=True, default=MODELS)
@click.option("--target", "targets", multiple=True, default=("cpu", "litert"))
@click.option("--threads", default=2)
def main(
    calibration: Path, data: Path, models: tuple[str, ...], targets: tuple[str, ...], threads: int
) -> None:
    warnings.filterwarnings("ignore", ".*(failed its verification|slower than float)")
    click.echo(f"{cpu_name()}{', without VNNI' * saturates()}, {threads} threads\n")
    click.echo(f"| Model | Graph | MB | Agreement | Accuracy | KL | Speed |\n{'|---' * 7}|")
    with reused_workers():
        for model in models:
            with tempfile.TemporaryDirectory() as folder:
                names = _make(model, targets, calibration, Path(folder))
                _compare(model, names, Path(folder), data, threads)


if __name__ == "__main__":
    main()
