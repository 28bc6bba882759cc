"""edgekit's int8, made without calibration, against the fastest float and int8 of four runtimes.

    python -m benchmarks.vision.int8 --calibration photos/calibration --data photos/evaluation

Speeds are medians of the ratios of interleaved rounds. Float peers are checked to compute in
float32. The centred cosine is that of the logits, each side less its own mean over the photos.

Only the peers see --calibration. Their files and scores are kept in --work, so the first run takes
about half an hour, and later ones a few minutes. Delete a model's folder there to make them again,
as after a change of photos. Run it on an idle Linux machine.
"""

import json
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, TypeVar
from unittest.mock import patch

import click
import numpy as np

import edgekit
from benchmarks.harness.commands import FOLDER
from benchmarks.harness.timing import interleaved, ratio, settle
from benchmarks.peers.vision_runtimes import FLOAT, PEERS, Compute, Peer, Subject
from benchmarks.vision.likeness import Likeness
from edgekit.binding.library import kernels_in_use
from edgekit.bundle.folder import open_bundle
from edgekit.common.arrays import Array
from edgekit.common.host import cpu_name
from edgekit.native import build
from edgekit_converters.toolchains.contained import reused_workers
from edgekit_converters.verification.timing import latency_s

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Model:
    title: str
    is_seeded: bool = False
    is_transformer: bool = False
    #: ONNX Runtime's calibration keeps every tensor of every photo in memory.
    calibration_photos: int = 48


MODELS = {
    "mobilenetv3-large": Model("MobileNetV3-Large"),
    "mobilenetv3-small": Model("MobileNetV3-Small"),
    "mobilenetv4-small": Model("MobileNetV4-Small"),
    "efficientvit-m2": Model("EfficientViT-M2, seeded", is_seeded=True, calibration_photos=24),
    "efficientvit-b1": Model("EfficientViT-B1, seeded", is_seeded=True, calibration_photos=24),
    "timm/resnet50.a1_in1k": Model("ResNet-50", calibration_photos=16),
    "google/vit-base-patch16-224": Model("ViT-B/16", is_transformer=True, calibration_photos=8),
    "facebook/dinov2-small": Model("DINOv2-Small", is_transformer=True, calibration_photos=8),
}
_OURS, _FROM_FRAME, _WITH_FRAME = "edgekit", "edgekit from a frame", "mobilenetv3-large"
_FRAME_WIDTH, _FRAME_HEIGHT = 1280, 720
_SPAN_S = 0.08


@dataclass(frozen=True)
class Row:
    """Holds what was found for one model. The keys are the names of runners."""

    title: str
    quality: dict[str, str]
    failures: dict[str, str]
    times_s: dict[str, list[float]]

    def fastest(self, *, is_float: bool) -> str:
        names = (p.name for p in PEERS if p.is_float == is_float and p.name in self.times_s)
        return min(names, key=lambda name: median(self.times_s[name]))

    def gain_over(self, name: str) -> str:
        return ratio(self.times_s[name], self.times_s[_OURS])

    def ms(self, name: str) -> str:
        return f"{1000 * median(self.times_s[name]):.2f}"


def _apart(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls a function in a new process, where a runtime may crash or leave threads behind."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _open_ours(bundle: Path, threads: int) -> Compute:
    run = edgekit.load(bundle, threads=threads).run
    return lambda pixels: list(run(pixels).values())


def _open_camera(bundle: Path, threads: int) -> Compute:
    """Goes from a new frame, on its side as a phone's sensor gives it, to the best label."""
    model, sides = edgekit.load(bundle, threads=threads), (_FRAME_WIDTH, _FRAME_HEIGHT)
    data = np.random.default_rng(0).bytes(_FRAME_WIDTH * _FRAME_HEIGHT * 3 // 2)
    return lambda _: model.predict(edgekit.Frame(data, *sides, "nv21", rotation=90), top_k=1)


def _judged(peer: Peer, path: Path, likeness: Likeness, threads: int) -> str:
    compute = peer.open(path, threads)
    return likeness.of_float(compute) if peer.is_float else likeness.of(compute)


def _prepared(subject: Subject, likeness: Likeness, threads: int) -> dict[str, dict[str, str]]:
    """Makes and scores the peers' files, once. Returns each one's ``quality`` or ``failure``."""
    record = subject.folder / "peers.json"
    found: dict[str, dict[str, str]] = json.loads(record.read_text()) if record.exists() else {}
    for peer in PEERS:
        if peer.name in found or (peer.only_for_transformers and not subject.is_transformer):
            continue
        click.echo(f"Preparing {subject.name} for {peer.name}", err=True)
        try:
            if not (path := subject.folder / peer.file).exists():
                with redirect_stdout(sys.stderr):
                    peer.make(subject, path)
            likeness.store()
            found[peer.name] = {"quality": _apart(_judged, peer, path, likeness, threads)}
        except Exception as error:  # The peers' exceptions share no narrower base.
            found[peer.name] = {"failure": str(error).strip().partition("\n")[0] or repr(error)}
        record.write_text(json.dumps(found, indent=1))
    return found


def _latency_s(compute: Compute, pixels: Array) -> float:
    settle()
    return latency_s(compute, pixels, _SPAN_S)


def _race(
    folder: Path, bundle: Path, names: list[str], pixels: Array, threads: int, rounds: int
) -> dict[str, list[float]]:
    warnings.simplefilter("ignore")
    runners = {_OURS: _open_ours(bundle, threads)}
    if folder.name == _WITH_FRAME:
        runners[_FROM_FRAME] = _open_camera(bundle, threads)
    runners |= {p.name: p.open(folder / p.file, threads) for p in PEERS if p.name in names}
    return interleaved(runners, partial(_latency_s, pixels=pixels), rounds)


def _only_avx2(scratch: Path) -> dict[str, str]:
    """Returns the environment in which a new process sees no instruction set above AVX2."""
    source, built = Path(__file__).parents[1] / "harness/only_avx2.c", scratch / "avx2.so"
    build.compiler("-O2", "-shared", "-mcpu=baseline", source, "-o", built)
    return {"LD_PRELOAD": str(built), "EDGEKIT_KERNELS": "avx2"}


def _print(rows: list[Row]) -> None:
    click.echo("| Model | Against float | ms | Over the fastest float | Over the fastest int8 |")
    click.echo(f"{'|---' * 5}|")
    for row in rows:
        floats, int8 = row.fastest(is_float=True), row.fastest(is_float=False)
        over_float, over_int8 = (row.gain_over(name).split()[0] for name in (floats, int8))
        click.echo(
            f"| {row.title} | {row.quality[_OURS]} | {row.ms(_OURS)} | {over_float} {floats} "
            f"| {over_int8} {int8} ({row.quality[int8]}) |"
        )
    for row in (row for row in rows if _FROM_FRAME in row.times_s):
        click.echo(
            f"\nFrom a {_FRAME_WIDTH} \u00d7 {_FRAME_HEIGHT} NV21 frame to {row.title}'s label: "
            f"{row.ms(_FROM_FRAME)} ms, or {row.gain_over(_FROM_FRAME)} the model's own time."
        )
    click.echo(f"\n| Model | Peer | Against float | ms | edgekit over it |\n{'|---' * 5}|")
    for row in rows:
        for number, name in enumerate(p.name for p in PEERS if p.name in row.times_s):
            click.echo(
                f"| {'' if number else row.title} | {name} | {row.quality[name]} "
                f"| {row.ms(name)} | {row.gain_over(name)} |"
            )
    click.echo("\nncnn has no int8 row, as its packages lack its quantizer.")
    for row in rows:
        for name, cause in row.failures.items():
            click.echo(f"{name} is left out for {row.title}: {cause}")


@click.command(help=__doc__)
@click.option("--calibration", required=True, type=FOLDER)
@click.option("--data", required=True, type=FOLDER)
@click.option("--model", "models", multiple=True, default=list(MODELS), type=click.Choice(MODELS))
@click.option("--work", default="bundles/vision", type=Path, help="Keeps the peers' files.")
@click.option("--bundles", type=Path, help="Keeps edgekit's.  [default: WORK/edgekit]")
@click.option("--fresh", is_flag=True, help="Convert edgekit's bundles again.")
@click.option("--only-peers", is_flag=True, help="Make and score the peers' files, and stop.")
@click.option("--avx2", is_flag=True, help="Hide later instruction sets from all while timing.")
@click.option("--threads", default=2)
@click.option("--rounds", default=7)
def main(
    calibration: Path,
    data: Path,
    models: tuple[str, ...],
    work: Path,
    bundles: Path | None,
    fresh: bool,
    only_peers: bool,
    avx2: bool,
    threads: int,
    rounds: int,
) -> None:
    warnings.simplefilter("ignore")
    rows = []
    with reused_workers(), tempfile.TemporaryDirectory() as scratch:
        environment = _only_avx2(Path(scratch)) if avx2 else {}
        for name in models:
            model, folder = MODELS[name], work / Path(name).name
            folder.mkdir(parents=True, exist_ok=True)
            traits = model.is_seeded, model.is_transformer
            subject = Subject(name, folder, *traits, calibration, model.calibration_photos)
            likeness = Likeness(folder / FLOAT, data, Path(scratch, "pixels.npy"), threads)
            likeness.pixels_file.unlink(missing_ok=True)
            peers = _prepared(subject, likeness, threads)
            if only_peers:
                continue
            bundle = (bundles or work / _OURS) / folder.name
            if fresh or not bundle.exists():
                subject.convert(bundle, quant="w8a8")
            quality, failures = (
                {peer: found[key] for peer, found in peers.items() if key in found}
                for key in ("quality", "failure")
            )
            likeness.store()
            quality[_OURS] = likeness.of(_open_ours(bundle, threads))
            if open_bundle(bundle).manifest.verification.status == "failed":
                quality[_OURS] += ", but fails its gate"
            with patch.dict(os.environ, environment):
                pixels = np.array(likeness.pixels[0])
                times_s = _apart(_race, folder, bundle, list(quality), pixels, threads, rounds)
            rows.append(row := Row(model.title, quality, failures, times_s))
            click.echo(f"{row.title}: {quality[_OURS]}, {row.ms(_OURS)} ms", err=True)
    if rows:
        kernels = "AVX2 alone (scored without that limit)" if avx2 else kernels_in_use()
        click.echo(f"{cpu_name()}, {kernels}, {threads} threads\n")
        _print(rows)


if __name__ == "__main__":
    main()
