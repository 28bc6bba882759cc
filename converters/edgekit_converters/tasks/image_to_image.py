"""Recognising and scoring a model from picture to picture."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgekit.bundle.manifest import Port
from edgekit.bundle.vision import MAX_SCALE, Meaning, PictureOutput
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.errors import InputError
from edgekit.files.schema import changed
from edgekit.tasks import Run
from edgekit.tasks.image_to_image import processed
from edgekit.vision.pictures import open_picture
from edgekit.vision.preprocess import levels_of, normalized
from edgekit_converters.tasks import Example, GraphTask, Tally
from edgekit_converters.tasks.datasets.pairs import paired, refuse_unnamed_targets
from edgekit_converters.tasks.recognising.evidence import Evidence
from edgekit_converters.tasks.scoring.distance import Distance, Figures, Pairs

#: The mean and the spread of an output's pixels, by name. ``input`` has those of the input.
OUTPUT_PIXELS = {"unit": (0, 1), "symmetric": (0.5, 0.5), "bytes": (0, 1 / 255), "input": None}

#: Equal pictures have no PSNR, so it ends here.
_HIGHEST_PSNR_DB = 150

#: An output resembles its input if they differ by less than this share of the input's contrast.
_RESEMBLES = 0.5

#: Two tiles agree where they differ by less than the first of these that float arithmetic allows.
#: All are far below one level of 255, but in int8 the least difference can change a rounding.
_SAME_LEVELS = (1e-6, 1e-4)


def psnr_db(squared_error: float) -> float:
    """Takes the mean squared error of levels from 0 to 1."""
    return -10 * math.log10(max(squared_error, 10 ** (-_HIGHEST_PSNR_DB / 10)))


class _PictureDistance(Distance):
    def __init__(self, output: PictureOutput) -> None:
        super().__init__()
        self._output, self._squared_error = output, 0.0

    def _measured(self, pairs: Pairs) -> Pairs:
        ours, truth = (levels_of(side, self._output) for side in next(iter(pairs.values())))
        self._squared_error += float(np.square(ours - truth, dtype=float).mean())
        return pairs

    def _own_figures(self) -> Figures:
        return {"psnr_to_float_db": psnr_db(self._squared_error / max(self.samples, 1))}


class _PictureTally:
    """Takes each picture's PSNR in the channels that the model computes, and their mean."""

    def __init__(self, meaning: Meaning, port: Port) -> None:
        self._meaning, self._port = meaning, port
        self._figures: dict[str, list[float]] = {"psnr_db": [], "bicubic_psnr_db": []}

    def add(self, picture: Image.Image, answer: Image.Image, outputs: Any, run: Run) -> None:
        assert self._meaning.picture_output
        mode = "L" if self._meaning.picture_output.channels == "grey" else "RGB"
        truth = np.asarray(answer.convert(mode), np.float32)
        ours = processed(picture, run, self._meaning, self._port)
        plain = picture.resize(answer.size, Image.Resampling.BICUBIC)
        for figures, made in zip(self._figures.values(), (ours, plain), strict=True):
            figures.append(
                psnr_db(np.square((np.asarray(made.convert(mode)) - truth) / 255).mean())
            )

    def figures(self) -> dict[str, float]:
        return {name: float(np.mean(values)) for name, values in self._figures.items() if values}


class ImageToImage(GraphTask):
    name = "image-to-image"
    metrics, answers_needed = ("psnr_db", "bicubic_psnr_db"), "a folder named targets"
    claims = frozenset({"output_pixels"})

    def recognise(self, evidence: Evidence) -> Meaning | None:
        if not (readings := list(_readings(evidence))):
            return None
        output = min(readings, key=lambda reading: _unlikeness(reading, evidence))
        if not evidence.user.output_pixels and _unlikeness(output, evidence) > _RESEMBLES:
            if not evidence.is_known:
                return None
            raise InputError(
                "The model's output does not resemble its input, so its range is not known. Say "
                '`output_pixels="unit"` (0 to 1), `output_pixels="symmetric"` (-1 to 1), '
                '`output_pixels="bytes"` (0 to 255) or `output_pixels="input"`.'
            )
        pixels = changed(evidence.pixels, resize=evidence.pixels.size, fit="tile")
        return Meaning(pixels, picture_output=_with_overlap(output, evidence))

    def distance(self, meaning: Meaning) -> Distance:
        assert meaning.picture_output
        return _PictureDistance(meaning.picture_output)

    def examples(self, data: Path, meaning: Meaning) -> Iterator[Example]:
        """Without targets, a model that enlarges is given each photo at a smaller size."""
        assert meaning.picture_output
        targets, scale = paired(data, "target"), meaning.picture_output.scale
        if scale > 1 and not any(targets.values()):
            refuse_unnamed_targets(list(targets), scale)
        for path in track(list(targets), "Evaluating"):
            picture, target = open_picture(path), targets[path]
            if target is not None:
                answer, size = open_picture(target), (scale * picture.width, scale * picture.height)
                if answer.size != size:
                    raise InputError(
                        f"{target} is not of the result's size, {size[0]} x {size[1]}."
                    )
                yield picture, answer
            elif scale == 1 or min(picture.size) < scale:
                yield picture, None
            else:
                width, height = (side // scale for side in picture.size)
                answer = picture.crop((0, 0, scale * width, scale * height))
                yield answer.resize((width, height), Image.Resampling.BICUBIC), answer

    def tally(self, meaning: Meaning, inputs: Sequence[Port]) -> Tally:
        return _PictureTally(meaning, inputs[0])


def _readings(evidence: Evidence) -> Iterator[PictureOutput]:
    """Yields the ways in which the first output could be a picture."""
    shape, pixels = evidence.first_outputs[0].shape, evidence.pixels
    if not evidence.is_one_batch or len(shape) != 4:
        return
    for layout, (count, *size) in {"nchw": shape[1:], "nhwc": (shape[3], *shape[1:3])}.items():
        scale = size[0] // pixels.size[0]
        is_scaled = 1 <= scale <= MAX_SCALE and size == [scale * side for side in pixels.size]
        if count not in (1, 3) or not is_scaled:
            continue
        colours = "rgb" if pixels.channels == "grey" else pixels.channels
        fixed = {"filter": "bicubic", "channels": colours if count == 3 else "grey"}
        for name, own in OUTPUT_PIXELS.items():
            mean, std = ([value] for value in own) if own else (pixels.mean, pixels.std)
            if evidence.user.output_pixels in (None, name):
                levels = {"mean": (mean * 3)[:count], "std": (std * 3)[:count], "layout": layout}
                sizes = {"scale": scale, "margin": 0, "blend": 0}
                yield PictureOutput.model_validate(fixed | levels | sizes)


def _unlikeness(output: PictureOutput, evidence: Evidence) -> float:
    """Returns how far the outputs' brightness is from the inputs', over the inputs' contrast."""
    (height, width), scale = evidence.pixels.size, output.scale
    given = np.array([levels_of(each, evidence.pixels).mean(axis=2) for each in evidence.inputs])
    made = np.array([levels_of(each, output) for each in evidence.first_outputs])
    reduced = made.reshape(len(made), height, scale, width, -1).mean(axis=(2, 4))
    error = float(np.sqrt(np.square(reduced - given).mean()) / given.std())
    return error if math.isfinite(error) else math.inf


def _with_overlap(output: PictureOutput, evidence: Evidence) -> PictureOutput:
    """Measures how far into a tile its edges are felt, by comparing tiles that overlap.

    If that is everywhere, as with strides or attention, tiles cannot agree, and are blended.
    """
    (height, width), scale = evidence.pixels.size, output.scale
    picture, dtype = evidence.draw(2 * width, 2 * height), evidence.inputs[0].dtype.name

    def levels_at(left: int, top: int) -> Array:
        tile = picture.crop((left, top, left + width, top + height))
        outputs = evidence.run(normalized(tile, evidence.pixels, dtype))
        return levels_of(next(iter(outputs.values())), output)

    first, shortest = levels_at(0, 0), min(height, width)
    # For each row or column that two tiles share: how much they differ, and how deep it lies.
    differences, depths = [], []
    for axis, side in enumerate((height, width)):
        shift = side // 4 | 1
        moved = levels_at(*((shift, 0) if axis else (0, shift))).swapaxes(0, axis)
        shared = first.swapaxes(0, axis)[scale * shift :]
        differences.append(np.abs(shared - moved[: len(shared)]).max(axis=(1, 2)))
        places = np.arange(len(shared)) // scale
        depths.append(np.minimum(places + 1, side - shift - places))
    for same in _SAME_LEVELS:
        margin = int(np.concatenate(depths)[np.concatenate(differences) > same].max(initial=0))
        if 4 * margin <= shortest:
            return changed(output, margin=margin)
    return changed(output, margin=shortest // 8, blend=shortest // 8)


TASK = ImageToImage()
