"""Splitting ResNet-50: what each way sends and loses, and predicted against measured latency.

python -m benchmarks.vision.split --calibration photos/calibration --data photos/evaluation -o out

It writes bundles and ways.png into the folder. Both ends are this machine, so keep it idle.
"""

import json
import subprocess
import time
import warnings
from dataclasses import replace
from pathlib import Path
from statistics import median

import click
import httpx

import edgekit
from benchmarks.harness.commands import EDGEKIT, FOLDER
from benchmarks.harness.throttle import throttled
from edgekit.common.host import cpu_name
from edgekit_converters.calibration.samples import Sample, SampleSet
from edgekit_converters.pipeline.conversion import open_cache
from edgekit_converters.pipeline.graph_stages import Quantized
from edgekit_converters.pipeline.stages import write_manifest
from edgekit_converters.recipe import Recipe
from edgekit_converters.splitting.plot import draw
from edgekit_converters.splitting.ranking import Network, Scorer, Way
from edgekit_converters.splitting.stages import SplitOptions, SplitStages
from edgekit_converters.storage.workspace import Workspace, workspace
from edgekit_converters.verification.verifier import Verifier

MODEL, NETWORK = "timm/resnet50.a1_in1k", Network(10, 20)
_CUTS = ("layer1.0.conv1", "layer3.0.conv1", "layer4.0.conv1", "fc")
_NETWORKS, _TIMED_PHOTOS = (Network(5, 50), Network(50, 10), Network(500, 2)), 20
_REPLY_BYTES = 4000


def _on_other_photos(stages: SplitStages, model: Quantized, photos: SampleSet) -> list[Way]:
    """Scores the ways again. Nothing is chosen by these figures, and their times mean nothing."""
    (given, made), job = model, model[1].job
    scorer, whole = Scorer(job, photos, given.bar, NETWORK), job.bench.open(made.model)
    ways = scorer.without_a_cut(whole, (0, 0))
    for (kind, cut), candidate in stages.candidates.items():
        ways += scorer.across(kind, cut, candidate, (0, 0))
    return ways


def _write(stages: SplitStages, model: Quantized, way: Way, work: Workspace) -> None:
    stages.chosen = way
    work.bundle.mkdir(parents=True)
    compiled = stages.compile(model, work)
    verifier = Verifier.of(stages.target, compiled)
    write_manifest(work.bundle, compiled, verifier, stages.verify(model, compiled, verifier, work))


def _compare(way: Way, bundle: Path, photos: list[Sample]) -> None:
    command = EDGEKIT, "serve", str(bundle), "--port", "0", "--json"
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdout is not None
        said = b"".join(iter(server.stdout.readline, b"}\n")) + b"}"
        port = httpx.URL(json.loads(said)["url"]).port or 0
        for network in _NETWORKS:
            with throttled(port, network.bandwidth_mbit, network.delay_ms) as slow:
                model = edgekit.load(bundle, server=f"http://127.0.0.1:{slow}", bits=way.level)
                times_ms = []
                for photo in [photos[0], *photos]:
                    start_s = time.perf_counter()
                    model.run(photo)
                    times_ms.append(1000 * (time.perf_counter() - start_s))
            predicted = replace(
                way, link_ms=network.time_ms(way.sent_bytes + _REPLY_BYTES)
            ).total_ms
            measured = median(times_ms[1:])
            click.echo(
                f"| {way.name} | {network.bandwidth_mbit} Mbit/s, {network.delay_ms} ms "
                f"| {predicted:.0f} | {measured:.0f} | {predicted / measured - 1:+.0%} |"
            )
        server.terminate()


@click.command(help=__doc__)
@click.option("--calibration", required=True, type=FOLDER)
@click.option("--data", required=True, type=FOLDER)
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path))
def main(calibration: Path, data: Path, output: Path) -> None:
    def latency_ms(bundle: Path, end: str) -> float:
        return float(edgekit.bench(bundle, repeats=3, inferences=8).latency_ms)

    warnings.filterwarnings("ignore", ".*(failed its verification|Skipped)")
    options = SplitOptions(NETWORK, latency_ms, bottleneck=True)
    stages = SplitStages(MODEL, Recipe(calibration=calibration), options)
    with workspace(output / "work") as work, open_cache(lasting=True, targets=1) as cache:
        transformed = stages.transform(work, cache)
        stages.cuts = [cut for cut in stages.cuts if cut.name in _CUTS]
        given, made = model = stages.quantize(transformed)
        click.echo(f"{cpu_name()}\n\nOver {NETWORK}:")
        for way in stages.ways:
            click.echo(f"{way.name}: {way.total_ms:.0f} ms{', which passes' * way.passes}")
        photos = SampleSet(made.job.bench, map(given.maker.sample, given.maker.read(data, None)))
        ways = _on_other_photos(stages, model, photos)
        draw(ways, _CUTS, f"ResNet-50 in w8a8, on {len(photos)} other photos", output / "ways.png")
        click.echo("\n| Way | kB | Agreement | KL |\n|---|---|---|---|")
        for way in ways:
            figures = f"{way.agreement:.1%} | {way.figures['kl']:.3f}"
            click.echo(f"| {way.name} | {way.sent_bytes / 1000:.1f} | {figures} |")
        timed = [way for way in stages.ways if way.level == 8 and way.cut]
        for number, way in enumerate(timed):
            _write(stages, model, way, replace(work, bundle=output / str(number)))
        some = list(photos.first(_TIMED_PHOTOS))
    click.echo("\n| Way | Link | Predicted ms | Measured ms | Error |\n|---|---|---|---|---|")
    for number, way in enumerate(timed):
        _compare(way, output / str(number), some)


if __name__ == "__main__":
    main()
