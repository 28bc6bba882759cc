"""A graph's quality on a folder: against the right answers, and against its float source."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from edgekit.bundle.folder import Bundle
from edgekit.common.host import checked_threads
from edgekit.llm.options import LoadOptions
from edgekit.tasks import task_named
from edgekit_converters.calibration.samples import InputMaker, Sample
from edgekit_converters.evaluation.recorded_source import if_at_hand, recorded_source
from edgekit_converters.models.workbench import Workbench
from edgekit_converters.tasks import Example, task_of

#: Every result has these keys, whatever its task.
_ALWAYS = ("accuracy", "mean_iou")
#: The figures of a baseline, which are the same for the float model.
_BASELINES = ("bicubic_psnr_db",)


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
    manifest, task = bundle.manifest, task_of(bundle.manifest)
    model = task_named(task.name).load(bundle, checked_threads(threads), LoadOptions())
    meaning = manifest.meaning
    maker = InputMaker(manifest.parts[0].inputs, manifest.preprocess)
    examples: Iterator[Example] = ((item, None) for item in maker.read(data, None))
    distance, count, tallies = task.distance(meaning), 0, {}
    if task.metrics:
        examples = task.examples(data.expanduser(), meaning)
        tallies = {prefix: task.tally(meaning, maker.ports) for prefix in ("", "float_")}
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
            sides = zip(tallies.values(), (outputs, truths), (run, truth_of), strict=False)
            for tally, results, compute in sides:
                if results and compute and answer is not None:
                    tally.add(item, answer, results, compute)
        del truth_of  # Windows cannot remove files that are mapped.

    scores = {p + name: x for p, tally in tallies.items() for name, x in tally.figures().items()}
    figures = {
        prefix + name: scores.get(prefix + name) if name in task.metrics else None
        for name in dict.fromkeys((*_ALWAYS, *task.metrics))
        for prefix in (("",) if name in _BASELINES else ("", "float_"))
    } | distance.figures
    has_classes = task.bars["f32"].max_kl is not None

    def reason(name: str) -> str:
        own = {*task.metrics, *distance.figures} - (
            set() if has_classes else {"kl", "top1_agreement"}
        )
        if name.removeprefix("float_") not in own:
            return f"{task.noun} has no such figure"
        if name not in distance.figures and figures[task.metrics[0]] is None:
            return f"{data} has no right answers: it needs {task.answers_needed}"
        if figures["relative_error"] is not None:
            return "too few boxes were confident"
        return no_float or "the output was not finite"

    unmeasured = {name: reason(name) for name, figure in figures.items() if figure is None}
    return {"samples": count, **figures, "unmeasured": unmeasured}
