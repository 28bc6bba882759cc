"""Finding a graph's task. The graph is run on a few pictures, and each task sees the outputs."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from edgekit.bundle.vision import Meaning
from edgekit.common.arrays import Array
from edgekit.errors import InputError, without_warnings
from edgekit_converters.calibration.samples import InputMaker
from edgekit_converters.models.workbench import Run
from edgekit_converters.recipe import Recipe
from edgekit_converters.tasks import GraphTask, graph_task, graph_tasks
from edgekit_converters.tasks.recognising.evidence import Claims, Evidence, Outputs
from edgekit_converters.tasks.scoring.distance import are_equal
from edgekit_zoo.vision.drawings import drawing
from edgekit_zoo.vision.source import GraphSource

_PICTURES, _FIRST_SEED = 4, 60_000
_MOST_PHOTOS = 512
_LOUDNESS = (-30, 30)
_CLAIMS = {"labels", "scores", "class_axis", "boxes", "output_pixels"}


def find_task(
    run: Run, maker: InputMaker, source: GraphSource, user: Claims, recipe: Recipe
) -> tuple[GraphTask, Meaning]:
    """Returns the graph's task, and what its inputs and outputs stand for."""
    are_features = source.gives == "features" or recipe.min_cosine is not None
    plain, pixels = graph_task("features" if are_features else "tensors"), maker.recipe
    claimed = {key for key in _CLAIMS if getattr(user, key) is not None}
    tasks = [task for task in graph_tasks() if claimed <= task.claims]
    if recipe.task:
        tasks = [graph_task(recipe.task)]
        recipe.refuse(claimed - tasks[0].claims, tasks[0].noun)
    said = f"`{min(claimed)}=`" if claimed else recipe.task and "`task=`"
    is_plain = pixels is None or source.gives == "features" or source.unread
    if recipe.task == plain.name or (is_plain and not said):
        return plain, Meaning(pixels, features=are_features)
    if source.unread:
        raise InputError(
            f"This model gives {source.unread}, which edgekit has no task for. Leave out {said}, "
            "and you get its outputs as plain tensors."
        )
    if pixels is None:
        raise InputError(f"{said} needs `preprocess=` too, to say how the model takes a picture.")
    if not tasks:
        raise InputError(f"No task takes {' and '.join(f'`{key}=`' for key in sorted(claimed))}.")

    def outputs_for(picture: Array) -> Outputs:
        return run({maker.ports[0].name: picture})

    if pixels.is_proportional:  # The tasks compare the outputs of pictures of one size.
        maker = replace(maker, recipe=pixels.uncropped("stretch"))
    with without_warnings():  # Files that are skipped are reported when the samples are read.
        inputs, outputs = _telling(_trial_inputs(maker, recipe), outputs_for)
    evidence = Evidence(
        pixels,
        inputs,
        outputs,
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
    return plain, Meaning(pixels, features=are_features)


def _trial_inputs(maker: InputMaker, recipe: Recipe) -> Iterator[Array]:
    """Yields a few drawings, and then the pictures that the gate will have."""
    folders = [folder for folder in (recipe.verify_data, recipe.calibration) if folder]
    photos = (maker.sample(photo) for each in folders for photo in maker.read(each, _MOST_PHOTOS))
    further = photos if folders else maker.made_up_for_the_gate()
    for sample in itertools.chain(maker.made_up_samples(_FIRST_SEED, _PICTURES), further):
        yield from sample.values()


def _telling(
    pictures: Iterable[Array], run: Callable[[Array], Outputs]
) -> tuple[list[Array], list[Outputs]]:
    """Returns the first few pictures whose outputs differ from each other, and those outputs.

    A model that finds nothing in drawings gives the same for each, which tells nothing of it. So
    does an output that holds only zeros, and the search goes on for a picture that fills it.
    """
    inputs: list[Array] = []
    seen: list[Outputs] = []
    filled: set[str] = set()
    for picture in pictures:
        outputs = run(picture)
        is_new = not any(are_equal(outputs.values(), other.values()) for other in seen)
        fills = {name for name, values in outputs.items() if values.any()} - filled
        if fills or (is_new and len(seen) < _PICTURES):
            inputs.append(picture)
            seen.append(outputs)
            filled |= fills
        if len(seen) >= _PICTURES and len(filled) == len(outputs):
            break
    return inputs, seen


def _loud(picture: Array) -> Iterator[Array]:
    if picture.dtype.kind == "f":
        return (picture * factor for factor in _LOUDNESS)
    return (np.full_like(picture, level) for level in (0, 255))
