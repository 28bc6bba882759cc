"""Finding a graph's task. The graph is run on a few pictures, and each task looks at its output."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgekit.bundle.vision import Classes, Scores
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.tasks import Task, task_named, tasks_of_form
from edgekit.vision.scores import by_place, sum_to
from edgekit_converters.calibration.samples import InputMaker, Sample
from edgekit_converters.models.workbench import Run
from edgekit_converters.recipe import Recipe
from edgekit_zoo.vision.source import GraphSource

_PICTURES, _FIRST_SEED = 4, 60_000
#: Logits that happen to lie between 0 and 1 leave that range when the input is this much louder.
_LOUDNESS = (-30, 30)
_ROUNDING = 0.01


def find_task(
    run: Run, maker: InputMaker, source: GraphSource, labels: list[str] | None, recipe: Recipe
) -> tuple[Task, Classes | None]:
    """Returns the graph's task, and its classes if it has any.

    ``recipe`` has what the user said of the task, the scores and the axis of the classes.
    """
    plain, pixels = task_named("tensors"), maker.recipe
    said = "`labels=`" if labels else "`scores=`" if recipe.scores else recipe.task and "`task=`"
    if recipe.task == plain.name:
        recipe.refuse({"labels", "scores", "class_axis"}, plain.noun)
    elif said and pixels is None:
        raise InputError(f"{said} needs `preprocess=` too, to say how the model takes a picture.")
    if pixels is None or recipe.task == plain.name or (source.gives == "features" and not said):
        return plain, None

    outputs = [next(iter(run(sample).values())) for sample in _trial_inputs(maker)]
    shape = outputs[0].shape
    tasks = [task_named(recipe.task)] if recipe.task else tasks_of_form("graph")
    is_one_batch = outputs[0].dtype == np.float32 and len(shape) > 1 and shape[0] == 1
    for task in tasks if is_one_batch else ():
        if axes := task.class_axes(outputs[0], pixels, recipe.class_axis):
            classes = _classes(outputs, _class_axis(axes, shape, labels), labels, source, recipe)
            is_known = said or source.gives == "classes"
            if is_known or task.is_plausible(outputs[:_PICTURES], classes, pixels):
                return task, classes
    if said:
        wanted = task_named(recipe.task).noun if recipe.task else "classifiers and segmenters"
        raise InputError(f"{said} is for {wanted}, and this model gives {list(shape)}.")
    return plain, None


def _classes(
    outputs: list[Array], axis: int, labels: list[str] | None, source: GraphSource, recipe: Recipe
) -> Classes:
    count = outputs[0].shape[axis]
    if labels is not None and len(labels) != count:
        raise InputError(f"`labels=` has {len(labels)} names, and the model has {count} classes.")
    known = source.labels if len(source.labels or ()) == count else None
    scores = recipe.scores or _scores(outputs, axis, source.scores)
    return Classes(count=count, labels=labels or known, scores=scores, axis=axis)


def _trial_inputs(maker: InputMaker) -> Iterator[Sample]:
    samples = list(maker.made_up_samples(_FIRST_SEED, _PICTURES))
    yield from samples
    [(name, picture)] = samples[0].items()
    if picture.dtype.kind == "f":
        yield from ({name: picture * factor} for factor in _LOUDNESS)
    else:
        yield from ({name: np.full_like(picture, level)} for level in (0, 255))


def _class_axis(axes: list[int], shape: Sequence[int], labels: list[str] | None) -> int:
    fitting = [axis for axis in axes if labels and shape[axis] == len(labels)] or axes
    if len(fitting) > 1:
        raise InputError(
            f"The model gives {list(shape)}, which could have its classes first or last. "
            "Say which: `class_axis=1` or `class_axis=3`."
        )
    return fitting[0]


def _scores(outputs: list[Array], axis: int, stated: Scores | None) -> Scores:
    usual, every = by_place(outputs[:_PICTURES], axis), by_place(outputs, axis)
    every = every[np.isfinite(every).all(axis=1)]
    if sum_to(1, usual) or (np.abs(every - 0.5) <= 0.5 + _ROUNDING).all():
        return "given"
    if sum_to(100, usual):
        raise InputError(
            "The model's outputs sum to 100, so they could be percentages or logits. Have it give "
            "probabilities, or say `scores='given'` or `scores='softmax'`."
        )
    return stated or ("sigmoid" if usual.shape[1] == 1 else "softmax")
