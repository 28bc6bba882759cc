"""Finding a graph's task. The graph is run on a few pictures, and each task sees the outputs."""

from collections.abc import Iterator

import numpy as np

from edgekit.bundle.vision import Meaning
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.tasks import Task, task_named, tasks_of_form
from edgekit.vision.evidence import Claims, Evidence
from edgekit_converters.calibration.samples import InputMaker
from edgekit_converters.models.workbench import Run
from edgekit_converters.recipe import Recipe
from edgekit_zoo.vision.drawings import drawing
from edgekit_zoo.vision.source import GraphSource

_PICTURES, _FIRST_SEED = 4, 60_000
_LOUDNESS = (-30, 30)
_CLAIMS = {"labels", "scores", "class_axis", "boxes", "output_pixels"}


def find_task(
    run: Run, maker: InputMaker, source: GraphSource, user: Claims, recipe: Recipe
) -> tuple[Task, Meaning]:
    """Returns the graph's task, and what its inputs and outputs stand for."""
    plain, pixels = task_named("tensors"), maker.recipe
    claimed = {key for key in _CLAIMS if getattr(user, key) is not None}
    tasks = [task for task in tasks_of_form("graph") if claimed <= task.claims]
    if recipe.task:
        tasks = [task_named(recipe.task)]
        recipe.refuse(claimed - tasks[0].claims, tasks[0].noun)
    said = f"`{min(claimed)}=`" if claimed else recipe.task and "`task=`"
    if recipe.task == plain.name or ((pixels is None or source.gives == "features") and not said):
        return plain, Meaning(pixels)
    if pixels is None:
        raise InputError(f"{said} needs `preprocess=` too, to say how the model takes a picture.")
    if not tasks:
        raise InputError(f"No task takes {' and '.join(f'`{key}=`' for key in sorted(claimed))}.")

    def outputs_for(picture: Array) -> dict[str, Array]:
        return run({maker.ports[0].name: picture})

    inputs = [x for s in maker.made_up_samples(_FIRST_SEED, _PICTURES) for x in s.values()]
    evidence = Evidence(
        pixels,
        inputs,
        list(map(outputs_for, inputs)),
        list(map(outputs_for, _loud(inputs[0]))),
        outputs_for,
        lambda width, height: drawing(_FIRST_SEED, max(width, height)),
        user,
        Claims(source.labels, source.scores, boxes=source.boxes),
        is_known=bool(said) or source.gives == "classes",
    )
    for task in tasks:
        # A library that says "classes" has ruled out the tasks without them.
        if (said or source.gives != "classes" or "labels" in task.claims) and (
            meaning := task.recognise(evidence)
        ):
            return task, meaning
    if said:
        wanted = " or ".join(task.noun for task in tasks)
        shapes = " and ".join(str(list(output.shape)) for output in evidence.outputs[0].values())
        raise InputError(f"{said} is for {wanted}, and this model gives {shapes}.")
    return plain, Meaning(pixels)


def _loud(picture: Array) -> Iterator[Array]:
    if picture.dtype.kind == "f":
        return (picture * factor for factor in _LOUDNESS)
    return (np.full_like(picture, level) for level in (0, 255))
