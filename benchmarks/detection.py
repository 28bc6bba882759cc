"""DETR's bundles against transformers and each other, on photos that neither has seen.

edgekit convert detr-resnet-50 --quant f32 -o detr-f32
edgekit convert detr-resnet-50 --calibration photos/calibration -o detr-w8a8
python -m benchmarks.detection detr-f32 detr-w8a8 --data photos/evaluation
"""

from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np
import torch
import torchvision
import transformers

import edgekit
from benchmarks.timing import interleaved, ratio
from benchmarks.vision import FOLDER
from edgekit.bundle.folder import open_bundle
from edgekit.common.host import cpu_name
from edgekit.vision.datasets import pictures_under
from edgekit.vision.pictures import open_picture
from edgekit_converters.verification.timing import latency_s

_COMPARED_WITH_TRANSFORMERS, _SAME_PLACE_IOU = 8, 0.75
_CONFIDENT = (0.5, 0.75, 0.9)


def _off_by_pixels(source: str, model: edgekit.Detector, photos: list[Path]) -> list[float]:
    """Returns how far each of transformers' boxes is from ours, for the same input tensor."""
    theirs = transformers.AutoModelForObjectDetection.from_pretrained(source).eval()
    processor, distances = transformers.AutoImageProcessor.from_pretrained(source), []
    for photo in map(open_picture, photos):
        with torch.no_grad():
            outputs = theirs(torch.from_numpy(model.preprocess(photo)))
        [found] = processor.post_process_object_detection(outputs, 0.5, [photo.size[::-1]])
        boxes = torchvision.ops.clip_boxes_to_image(found["boxes"], photo.size[::-1])
        for n, ours in zip(
            found["scores"].argsort(descending=True), model.predict(photo), strict=True
        ):
            is_same = ours.index == found["labels"][n]
            distances.append(np.abs(boxes[n].numpy() - ours.box).max() if is_same else np.inf)
    return distances


def _found_again(wanted: list[edgekit.Detection], offered: list[edgekit.Detection]) -> list[bool]:
    """It shares no code with the gate. Each offered box serves once."""
    found, left = [], list(offered)
    for box in wanted:
        overlaps = {
            other: float(torchvision.ops.box_iou(*(torch.tensor([x.box]) for x in (box, other))))
            for other in left
            if other.index == box.index
        }
        found.append(max(overlaps.values(), default=0) >= _SAME_PLACE_IOU)
        if found[-1]:
            left.remove(max(overlaps, key=overlaps.__getitem__))
    return found


@click.command(help=__doc__)
@click.argument("bundles", nargs=2, type=FOLDER)
@click.option("--data", required=True, type=FOLDER)
@click.option("--threads", default=2)
def main(bundles: tuple[Path, Path], data: Path, threads: int) -> None:
    floats, narrow = (edgekit.load(bundle, threads=threads) for bundle in bundles)
    photos, source = pictures_under(data), open_bundle(bundles[0]).manifest.source.name
    click.echo(f"{cpu_name()}, {threads} threads")
    off = _off_by_pixels(source, floats, photos[:_COMPARED_WITH_TRANSFORMERS])
    click.echo(f"{len(off)} boxes of transformers: at most {max(off):.4f} pixels away")
    timed = partial(latency_s, sample=floats.preprocess(photos[0]))
    times = interleaved({"float": floats.run, "narrow": narrow.run}, timed, 9)
    click.echo(f"Speed: {ratio(*times.values())}; float takes {median(times['float']):.2f} s")
    outcomes: list[tuple[float, bool]] = []
    for photo in photos:
        wanted = floats.predict(photo)
        outcomes += zip(
            (x.score for x in wanted), _found_again(wanted, narrow.predict(photo)), strict=True
        )
    for least in _CONFIDENT:
        found = [is_found for score, is_found in outcomes if score >= least]
        click.echo(
            f"Boxes from a score of {least}: {np.mean(found):.1%} of {len(found)} found again"
        )


if __name__ == "__main__":
    main()
