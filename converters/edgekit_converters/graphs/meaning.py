"""What a graph's first output means. It is found by running the graph, or else the user says."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.manifest import Task
from edgekit._bundle.vision import Classes, Preprocess, Scores
from edgekit._errors import InputError
from edgekit_converters.graphs.samples import Feeder, Sample
from edgekit_converters.graphs.workbench import Run
from edgekit_converters.recipe import Recipe
from edgekit_zoo.graphs.source import GraphSource

_PICTURES, _FIRST_SEED = 4, 60_000
#: Logits that happen to lie between 0 and 1 leave that range when the input is this much louder.
_LOUDNESS = (-30, 30)
_ROUNDING = 0.01
#: Padding changes a map's proportions by less than this factor.
_SAME_PROPORTIONS = 1.25


@dataclass(frozen=True)
class Meaning:
    task: Task
    classes: Classes | None = None


def find_meaning(
    run: Run, feeder: Feeder, source: GraphSource, labels: list[str] | None, recipe: Recipe
) -> Meaning:
    """``recipe`` has what the user said of the task, the scores and the axis of the classes."""
    said = "--task" if recipe.task else None
    said = "--labels" if labels else "--scores" if recipe.scores else said
    if recipe.task == "tensors":
        recipe.refuse({"labels", "scores", "class_axis"}, "a model of plain tensors")
        return Meaning("tensors")
    if (pixels := feeder.recipe) is None:
        if said:
            raise InputError(
                f"{said} needs --preprocess too, to say how the model takes a picture."
            )
        return Meaning("tensors")
    outputs = [next(iter(run(sample).values())) for sample in _trial_inputs(feeder)]
    shape = outputs[0].shape
    task, axes = _by_shape(outputs[0], pixels, recipe.class_axis)
    if said and (not axes or recipe.task not in (None, task)):
        wanted = f"a model for {recipe.task}" if recipe.task else "classifiers and segmenters"
        raise InputError(f"{said} is for {wanted}, and this model gives {list(shape)}.")
    if not axes or (source.gives == "features" and not said):
        return Meaning("tensors")

    axis = _class_axis(axes, shape, labels)
    count = shape[axis]
    if labels is not None and len(labels) != count:
        raise InputError(f"--labels has {len(labels)} names, and the model has {count} classes.")
    values = [np.moveaxis(output, axis, -1).reshape(-1, count) for output in outputs]
    scores = recipe.scores or _scores(values, source.scores)
    if task == "segmentation" and not (said or source.gives == "classes"):
        if math.prod(shape) > count * math.prod(pixels.size) and count in (1, 3):
            return Meaning("tensors")  # No segmenter's mask is finer than its picture.
        _refuse_possible_picture(values, len(pixels.mean), scores, shape)
    known = source.labels if len(source.labels or ()) == count else None
    return Meaning(task, Classes(count=count, labels=labels or known, scores=scores, axis=axis))


def _trial_inputs(feeder: Feeder) -> Iterator[Sample]:
    samples = list(feeder.made_up_samples(_FIRST_SEED, _PICTURES))
    yield from samples
    [(name, picture)] = samples[0].items()
    if picture.dtype.kind == "f":
        yield from ({name: picture * factor} for factor in _LOUDNESS)
    else:
        yield from ({name: np.full_like(picture, level)} for level in (0, 255))


def _by_shape(output: Array, pixels: Preprocess, given_axis: int | None) -> tuple[Task, list[int]]:
    """The task that the shape fits, and the axes that could hold its classes."""
    shape = output.shape
    if output.dtype != np.float32 or shape[:1] != (1,) or len(shape) < 2:
        return "tensors", []
    if max(shape) == output.size:
        return "classification", [1 + int(np.argmax(shape[1:]))]
    if len(shape) != 4:
        return "tensors", []
    maps = {1: shape[2:], 3: shape[1:3]}
    stretches = {
        axis: abs(math.log(height / width * pixels.size[1] / pixels.size[0]))
        for axis, (height, width) in maps.items()
    }
    fitting = [axis for axis in maps if stretches[axis] <= math.log(_SAME_PROPORTIONS)]
    exact = [axis for axis in fitting if not stretches[axis]]
    return "segmentation", [given_axis] if given_axis else exact or fitting


def _class_axis(axes: list[int], shape: Sequence[int], labels: list[str] | None) -> int:
    fitting = [axis for axis in axes if labels and shape[axis] == len(labels)] or axes
    if len(fitting) > 1:
        raise InputError(
            f"The model gives {list(shape)}, which could have its classes first or last. "
            "Say which: --class-axis 1 or --class-axis 3."
        )
    return fitting[0]


def _scores(values: list[Array], stated: Scores | None) -> Scores:
    """``values`` has each trial's outputs as ``[places, classes]``."""
    usual, count = np.concatenate(values[:_PICTURES]), values[0].shape[1]
    every = np.concatenate(values)
    every = every[np.isfinite(every).all(axis=1)]
    if _sum_to(1, usual) or (np.abs(every - 0.5) <= 0.5 + _ROUNDING).all():
        return "given"
    if _sum_to(100, usual):
        raise InputError(
            "The model's outputs sum to 100, so they could be percentages or logits. Have it give "
            "probabilities, or say --scores given or --scores softmax."
        )
    return stated or ("sigmoid" if count == 1 else "softmax")


def _sum_to(total: float, values: Array) -> bool:
    """Enlarging a map of probabilities may take some a little below 0."""
    is_share = values.shape[1] > 1 and values.min() > -0.25 * total
    return bool(is_share and np.allclose(values.sum(axis=1), total, rtol=_ROUNDING))


def _refuse_possible_picture(
    values: list[Array], channels: int, scores: Scores, shape: Sequence[int]
) -> None:
    usual = np.concatenate(values[:_PICTURES])
    count = usual.shape[1]
    # One logit of a mask has both signs. A depth or a brightness has one.
    is_amount = count == 1 and scores != "given" and usual.min() >= 0
    if (count == channels or is_amount) and not (
        _sum_to(1, usual) or _sum_to(1, np.exp(usual.clip(max=1)))
    ):
        raise InputError(
            f"The model gives {list(shape)}, which could be a picture, or the scores of "
            f"{'one class' if count == 1 else f'{count} classes'} at each pixel. "
            "Say which: --task tensors or --task segmentation."
        )
