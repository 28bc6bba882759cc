"""A graph's quality on a folder: against the right answers, and against its float source."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.folder import Bundle
from edgekit._bundle.manifest import Manifest
from edgekit._bundle.vision import Classes
from edgekit._errors import EdgekitError, InputError
from edgekit._load import graph_model
from edgekit._progress import track
from edgekit._vision.pictures import open_mask, open_picture
from edgekit._vision.scores import best_class, by_class
from edgekit._vision.segmenter import mask_of
from edgekit_converters.graphs import datasets
from edgekit_converters.graphs.distance import Distance
from edgekit_converters.graphs.recorded_source import recorded_source
from edgekit_converters.graphs.samples import Feeder, Sample
from edgekit_converters.graphs.workbench import Workbench

_IGNORED_PIXEL = 255

#: A class, a mask of classes, or nothing.
Answer = int | Array | None


@dataclass(frozen=True)
class GraphEvaluation:
    samples: int
    #: For a segmenter, of pixels.
    accuracy: float | None
    float_accuracy: float | None
    mean_iou: float | None
    float_mean_iou: float | None
    kl: float | None
    top1_agreement: float | None
    relative_error: float | None
    #: The reason for each ``None`` above.
    unmeasured: dict[str, str]


class Tally:
    def __init__(self, classes: Classes) -> None:
        self._classes, self._count = classes, max(classes.count, 2)
        self._right, self._given, self._wanted = np.zeros((3, self._count))

    def add(self, outputs: Sample, answer: int | Array) -> None:
        output, wanted = next(iter(outputs.values())), np.asarray(answer)
        if wanted.ndim:
            given = mask_of(output, self._classes, (wanted.shape[1], wanted.shape[0]))
        else:
            given = best_class(by_class(output, self._classes), self._classes)
        counted = wanted < self._count
        given, wanted = given[counted], wanted[counted]
        if np.isfinite(output).all():
            self._right += np.bincount(given[given == wanted], minlength=self._count)
        self._given += np.bincount(given, minlength=self._count)
        self._wanted += np.bincount(wanted, minlength=self._count)

    @property
    def accuracy(self) -> float | None:
        return float(self._right.sum() / self._wanted.sum()) if self._wanted.any() else None

    @property
    def mean_iou(self) -> float | None:
        union = self._given + self._wanted - self._right
        return float((self._right[union > 0] / union[union > 0]).mean()) if union.any() else None


def cases(manifest: Manifest, data: Path) -> Iterator[tuple[Sample, Answer]]:
    """Labels are checked against the folder here, before the first case is asked for."""
    feeder, classes = Feeder(manifest.parts[0].inputs, manifest.preprocess), manifest.classes
    if classes is None or (recipe := manifest.preprocess) is None:
        return ((feeder.sample(item), None) for item in feeder.read(data, None))
    is_segmenter = manifest.task == "segmentation"
    answers = datasets.masked(data) if is_segmenter else datasets.classified(data, classes)

    black_and_white = classes.count <= 2 and _are_black_and_white(answers.values())

    def case(path: Path) -> tuple[Sample, Answer]:
        if isinstance(answer := answers[path], Path):
            picture = open_picture(path)
            mask = _checked_mask(answer, picture.size, classes)
            return feeder.sample(picture), mask // _IGNORED_PIXEL if black_and_white else mask
        return feeder.sample(open_picture(path, max(recipe.resize))), answer

    return map(case, track(list(answers), "Evaluating"))


def _are_black_and_white(answers: Iterable[object]) -> bool:
    """White is the object only if no mask of the set has another value. Otherwise it is ignored."""
    masks = (open_mask(answer) for answer in answers if isinstance(answer, Path))
    return all(np.isin(mask, (0, _IGNORED_PIXEL)).all() for mask in masks)


def _checked_mask(path: Path, size: tuple[int, int], classes: Classes) -> Array:
    mask = open_mask(path)
    if mask.shape != size[::-1]:
        raise InputError(f"{path} is not of its picture's size, {size[0]} x {size[1]}.")
    if (strange := mask[(mask >= max(classes.count, 2)) & (mask != _IGNORED_PIXEL)]).size:
        raise InputError(f"{path} has the value {strange[0]}, which is not a class of the model.")
    return mask


def evaluate(
    bundle: Bundle, data: Path, *, source: str | None = None, threads: int | None = None
) -> GraphEvaluation:
    manifest, model = bundle.manifest, graph_model(bundle, threads)
    classes, pending = manifest.classes, cases(manifest, data.expanduser())
    distance, count = Distance(classes), 0
    ours, floats = (Tally(classes) if classes else None for _ in range(2))
    with tempfile.TemporaryDirectory(prefix="edgekit-") as scratch:
        bench, truth_of, no_float = Workbench(Path(scratch), threads), None, None
        try:
            truth_of = bench.open(recorded_source(bundle, model, source, bench))
        except EdgekitError as error:
            if source:
                raise
            no_float = f"the float source is not at hand; give --source. {error}"
        for sample, answer in pending:
            count += 1
            outputs, truths = model.run(sample), truth_of and truth_of(sample)
            if truths:
                distance.add(outputs, truths)
            for tally, results in ((ours, outputs), (floats, truths)):
                if tally and results and answer is not None:
                    tally.add(results, answer)
        del truth_of  # Windows cannot remove files that are mapped.

    has_masks = manifest.task == "segmentation"
    figures = {
        "accuracy": ours.accuracy if ours else None,
        "float_accuracy": floats.accuracy if floats else None,
        "mean_iou": ours.mean_iou if ours and has_masks else None,
        "float_mean_iou": floats.mean_iou if floats and has_masks else None,
        **distance.figures,
    }

    def reason(name: str) -> str:
        if (not classes and name != "relative_error") or ("iou" in name and not has_masks):
            return f"a model for {manifest.task} has no such figure"
        if name not in distance.figures and figures["accuracy"] is None:
            missing = "no folder `masks`" if has_masks else "no labels.csv and no class folders"
            return f"{data} has {missing}"
        return no_float or "the output was not finite"

    unmeasured = {name: reason(name) for name, figure in figures.items() if figure is None}
    return GraphEvaluation(count, unmeasured=unmeasured, **figures)
