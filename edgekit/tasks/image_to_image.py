"""The task ``image-to-image``: a picture from a picture, such as a larger or a cleaner one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import Part, Port
from edgekit.bundle.vision import MAX_SCALE, Meaning, PictureOutput
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.engines.engine import Engine, open_engine
from edgekit.errors import EdgekitError, InputError, warn
from edgekit.files.schema import changed
from edgekit.llm.options import LoadOptions
from edgekit.tasks import Bar, Example, Run, Tally
from edgekit.tasks.tensors import TensorModel, Tensors, finite
from edgekit.vision.alpha import with_alpha_of, without_alpha
from edgekit.vision.distance import Distance, Figures, Pairs
from edgekit.vision.evidence import Evidence
from edgekit.vision.mosaic import in_tiles
from edgekit.vision.pairs import paired, refuse_unnamed_targets
from edgekit.vision.pictures import Picture, open_picture, open_with_alpha
from edgekit.vision.preprocess import levels_of, normalized

#: The mean and the spread of an output's pixels, by name. ``input`` has those of the input.
OUTPUT_PIXELS = {"unit": (0, 1), "symmetric": (0.5, 0.5), "bytes": (0, 1 / 255), "input": None}

#: A part with this file has its graph once more, for a tile of any smaller height and width.
SMALL_GRAPH = "small.onnx"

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


def small_part(part: Part) -> Part:
    """Returns the part with ``SMALL_GRAPH`` as the file that its runtime opens."""
    return changed(part, files=[SMALL_GRAPH, *part.files])


def _processed(picture: Image.Image, run: Run, meaning: Meaning, port: Port) -> Image.Image:
    def compute(tile: Array) -> Array:
        return next(iter(finite(run({port.name: tile})).values()))

    assert meaning.preprocess and meaning.picture_output
    return in_tiles(picture, compute, meaning.preprocess, meaning.picture_output, port.dtype)


class ImageModel(TensorModel):
    _small_graph: Engine | None = None

    @property
    def scale(self) -> int:
        """How many times as wide and as high the result is."""
        assert self._manifest.picture_output
        return self._manifest.picture_output.scale

    def predict(self, image: Picture) -> Image.Image:
        """Returns an upright picture, from one of any size.

        The result is RGB, or RGBA if the given picture has transparent parts.
        """
        picture = open_with_alpha(image)
        if picture.mode == "RGB":
            return self._made_from(picture)
        return with_alpha_of(picture, self._made_from(without_alpha(picture)))

    def _made_from(self, picture: Image.Image) -> Image.Image:
        meaning, port = self._manifest.meaning, self._part.inputs[0]
        assert meaning.preprocess and meaning.picture_output
        height, width = meaning.preprocess.size
        size = min(height, picture.height), min(width, picture.width)
        if self._small_graph and size != (height, width):
            smaller = replace(meaning, preprocess=changed(meaning.preprocess, size=size))
            with self._lock, suppress(EdgekitError):  # A model with strides takes only some sizes.
                return _processed(picture, self._small_graph.compute, smaller, port)
        if min(size) < (least := 2 * meaning.picture_output.margin):
            warn(
                f"This bundle cannot run on a side of under {least} pixels by itself, so the "
                "picture is mirrored to fill a tile. The result is near the source's, not equal."
            )
        return _processed(picture, self.run, meaning, port)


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
        ours = _processed(picture, run, self._meaning, self._port)
        plain = picture.resize(answer.size, Image.Resampling.BICUBIC)
        for figures, made in zip(self._figures.values(), (ours, plain), strict=True):
            figures.append(
                psnr_db(np.square((np.asarray(made.convert(mode)) - truth) / 255).mean())
            )

    def figures(self) -> dict[str, float]:
        return {name: float(np.mean(values)) for name, values in self._figures.items() if values}


class ImageToImage(Tensors):
    name = "image-to-image"
    noun = "a model from picture to picture"
    model_class = ImageModel
    run_options = frozenset({"output"})
    metrics, answers_needed = ("psnr_db", "bicubic_psnr_db"), "a folder named targets"
    claims = frozenset({"output_pixels"})
    #: 44 dB from float costs a model that is itself at 30 dB less than 0.2 dB.
    bars: Mapping[str, Bar] = {
        "f32": Bar(max_error=0.001, min_psnr=80),
        "f16": Bar(max_error=0.01, min_psnr=55),
        "w8": Bar(max_error=0.05, min_psnr=44),
        "w4": Bar(max_error=0.10, min_psnr=36),
        "w8a8": Bar(max_error=0.10, min_psnr=44),
        "w8a16": Bar(max_error=0.05, min_psnr=46),
    }

    def load(self, bundle: Bundle, threads: int, options: LoadOptions) -> TensorModel:
        model, part = super().load(bundle, threads, options), bundle.manifest.parts[0]
        assert isinstance(model, ImageModel)
        if SMALL_GRAPH in part.files:
            model._small_graph = open_engine(bundle.folder, small_part(part), threads=threads)
        return model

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
