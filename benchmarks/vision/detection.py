"""DETR's bundles against transformers and each other, on photos that neither has seen.

edgekit convert detr-resnet-50 --quant f32 -o detr-f32
python -m benchmarks.vision.detection detr-f32 --data photos/evaluation
edgekit convert detr-resnet-50 --calibration photos/calibration -o detr-w8a8
python -m benchmarks.vision.detection detr-f32 detr-w8a8 --data photos/evaluation
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np
import torch
import torchvision
import transformers
from PIL import Image

import edgekit
from benchmarks.harness.commands import FOLDER
from benchmarks.harness.timing import interleaved, ratio
from edgekit.bundle.folder import open_bundle
from edgekit.common.host import cpu_name
from edgekit.vision.pictures import open_picture
from edgekit_converters.tasks.datasets.class_folders import pictures_under
from edgekit_converters.verification.timing import latency_s

Detect = Callable[[Image.Image], list[edgekit.Detection]]

_SAME_PLACE_IOU, _THRESHOLD, _CONFIDENT = 0.75, 0.5, 0.75
#: Width and height.
_PROPORTIONS = ((1, 4), (1, 2), (3, 4), (1, 1), (4, 3), (16, 9), (2, 1), (4, 1))


def _of_transformers(source: str) -> Detect:
    """Goes from the photo, with the processor and the post-processing of transformers."""
    model = transformers.AutoModelForObjectDetection.from_pretrained(source).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(source)

    def detect(photo: Image.Image) -> list[edgekit.Detection]:
        with torch.no_grad():
            outputs = model(**processor(images=photo, return_tensors="pt"))
        [found] = processor.post_process_object_detection(outputs, _THRESHOLD, [photo.size[::-1]])
        boxes = torchvision.ops.clip_boxes_to_image(found["boxes"], photo.size[::-1])
        rows = zip(found["labels"].tolist(), found["scores"].tolist(), boxes.tolist(), strict=True)
        return [edgekit.Detection(index, "", score, tuple(box)) for index, score, box in rows]

    return detect


def _centre(photo: Image.Image, across: int, down: int) -> Image.Image:
    """Returns the largest crop of these proportions."""
    unit = min(photo.width / across, photo.height / down)
    width, height = int(unit * across), int(unit * down)
    left, top = (photo.width - width) // 2, (photo.height - height) // 2
    return photo.crop((left, top, left + width, top + height))


def _found_again(wanted: list[edgekit.Detection], offered: list[edgekit.Detection]) -> list[bool]:
    """Matches boxes without the gate's code. Each offered box serves once."""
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


def _compare(wanted: Detect, offered: Detect, photos: list[Path]) -> None:
    """Prints how many confident boxes are found again. The photos take the proportions in turn."""
    every: list[bool] = []
    for start, proportions in enumerate(_PROPORTIONS):
        found: list[bool] = []
        for path in photos[start :: len(_PROPORTIONS)]:
            crop = _centre(open_picture(path), *proportions)
            found += _found_again([x for x in wanted(crop) if x.score >= _CONFIDENT], offered(crop))
        click.echo("  {}:{}: {} of {}".format(*proportions, sum(found), len(found)))
        every += found
    click.echo(f"  In {len(photos)} photos: {sum(every)} of {len(every)}, {np.mean(every):.1%}")


@click.command(help=__doc__)
@click.argument("float_bundle", type=FOLDER)
@click.argument("narrow_bundle", type=FOLDER, required=False)
@click.option("--data", required=True, type=FOLDER)
@click.option("--photos", "count", default=64, help="How many of the photos to crop.")
@click.option("--threads", default=2)
def main(
    float_bundle: Path, narrow_bundle: Path | None, data: Path, count: int, threads: int
) -> None:
    floats, photos = edgekit.load(float_bundle, threads=threads), pictures_under(data)
    photos = photos[:: max(len(photos) // count, 1)][:count]
    click.echo(f"{cpu_name()}, {threads} threads")
    click.echo("Confident boxes of transformers that the float bundle finds:")
    _compare(
        _of_transformers(open_bundle(float_bundle).manifest.source.name), floats.predict, photos
    )
    if narrow_bundle:
        narrow = edgekit.load(narrow_bundle, threads=threads)
        click.echo("Confident boxes of the float bundle that the other finds:")
        _compare(floats.predict, narrow.predict, photos)
        timed = partial(latency_s, sample=floats.preprocess(photos[0]))
        times = interleaved({"float": floats.run, "narrow": narrow.run}, timed, 9)
        click.echo(f"Speed: {ratio(*times.values())}; float takes {median(times['float']):.2f} s")


if __name__ == "__main__":
    main()
