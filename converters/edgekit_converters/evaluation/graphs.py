"""A graph's quality on a folder: against the right answers, and against its float source."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.bundle.folder import Bundle
from edgekit.bundle.vision import Classes
from edgekit.common.arrays import Array
from edgekit.common.host import checked_threads
from edgekit.llm.options import LoadOptions
from edgekit.tasks import Answer, Task, task_named
from edgekit.vision.distance import Distance
from edgekit_converters.calibration.samples import InputMaker, Item, Sample
from edgekit_converters.evaluation.recorded_source import if_at_hand, recorded_source
from edgekit_converters.models.workbench import Workbench

_METRICS = ("accuracy", "mean_iou")


class Tally:
    """Counts right answers by class. For a segmenter, each pixel is an answer."""

    def __init__(self, task: Task, classes: Classes) -> None:
        self._task, self._classes, self._count = task, classes, max(classes.count, 2)
        self._right, self._given, self._wanted = np.zeros((3, self._count))

    def add(self, outputs: Sample, answer: int | Array) -> None:
        output, wanted = next(iter(outputs.values())), np.asarray(answer)
        counted = wanted < self._count
        given = self._task.predicted(output, self._classes, wanted)[counted]
        wanted = wanted[counted]
        if np.isfinite(output).all():
            self._right += np.bincount(given[given == wanted], minlength=self._count)
        self._given += np.bincount(given, minlength=self._count)
        self._wanted += np.bincount(wanted, minlength=self._count)

    def figures(self) -> dict[str, float]:
        if not self._wanted.any():
            return {}
        union = self._given + self._wanted - self._right
        mean_iou = (self._right[union > 0] / union[union > 0]).mean()
        found = {"accuracy": self._right.sum() / self._wanted.sum(), "mean_iou": mean_iou}
        return {name: float(found[name]) for name in self._task.metrics}


def evaluate(
    bundle: Bundle,
    data: Path,
    *,
    source: str | None = None,
    threads: int | None = None,
    rival: Callable[[Sample], Sample] | None = None,
) -> dict[str, Any]:
    """Returns what ``eval --json`` prints. ``unmeasured`` has the reason for each ``None``.

    With a ``rival``, that is what is scored, and the bundle is its float model.
    """
    manifest, task = bundle.manifest, task_named(bundle.manifest.task)
    model, classes = task.load(bundle, checked_threads(threads), LoadOptions()), manifest.classes
    maker = InputMaker(manifest.parts[0].inputs, manifest.preprocess)
    examples: Iterator[tuple[Item, Answer]] = ((item, None) for item in maker.read(data, None))
    distance, count, tallies = Distance(classes), 0, {}
    if classes and manifest.preprocess:
        examples = task.examples(data.expanduser(), classes, manifest.preprocess)
        tallies = {prefix: Tally(task, classes) for prefix in ("", "float_")}
    with tempfile.TemporaryDirectory(prefix="edgekit-") as scratch:
        bench = Workbench(Path(scratch), threads)
        find = partial(recorded_source, bundle, model, source, bench)
        run: Callable[[Sample], Sample] = rival or model.run
        truth_of, no_float = if_at_hand(
            lambda: model.run if rival else bench.open(find()), is_named=bool(source)
        )
        for item, answer in examples:
            sample, count = maker.sample(item), count + 1
            outputs, truths = run(sample), truth_of and truth_of(sample)
            if truths:
                distance.add(outputs, truths)
            for tally, results in zip(tallies.values(), (outputs, truths), strict=False):
                if results and answer is not None:
                    tally.add(results, answer)
        del truth_of  # Windows cannot remove files that are mapped.

    figures = dict.fromkeys(f"{prefix}{name}" for name in _METRICS for prefix in ("", "float_"))
    for prefix, tally in tallies.items():
        figures |= {prefix + name: value for name, value in tally.figures().items()}
    figures |= distance.figures

    def reason(name: str) -> str:
        own = (*task.metrics, *(distance.figures if classes else ["relative_error"]))
        if name.removeprefix("float_") not in own:
            return f"{task.noun} has no such figure"
        if name not in distance.figures and figures["accuracy"] is None:
            return f"{data} has no right answers: it needs {task.answers_needed}"
        return no_float or "the output was not finite"

    unmeasured = {name: reason(name) for name, figure in figures.items() if figure is None}
    return {"samples": count, **figures, "unmeasured": unmeasured}
