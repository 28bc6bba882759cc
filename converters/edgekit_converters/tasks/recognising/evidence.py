"""What is known of a picture model when its task is sought: what it gave, and what was said."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from edgekit.bundle.vision import Preprocess, Scores
from edgekit.common.arrays import Array

#: A model's outputs for one input, by name.
Outputs = dict[str, Array]


@dataclass(frozen=True)
class Claims:
    """What a user or a model's own library says of its outputs."""

    labels: list[str] | None = None
    scores: Scores | None = None
    class_axis: int | None = None
    #: The name of a detector's layout. A library may name ``ULTRALYTICS``, which has several.
    boxes: str | None = None
    output_pixels: str | None = None
    fit: str | None = None


@dataclass(frozen=True)
class Evidence:
    pixels: Preprocess
    #: The inputs for a few pictures, and the outputs for each.
    inputs: list[Array]
    outputs: list[Outputs]
    #: The outputs for inputs that are far louder than any picture.
    loud_outputs: list[Outputs]
    #: Runs the model on another picture, and gives one of a width and a height to run it on.
    run: Callable[[Array], Outputs]
    draw: Callable[[int, int], Image.Image]
    user: Claims
    library: Claims
    #: Whether the user or the library has said enough that shapes alone may decide.
    is_known: bool

    @property
    def first_outputs(self) -> list[Array]:
        return [next(iter(outputs.values())) for outputs in self.outputs]

    @property
    def is_one_batch(self) -> bool:
        first = self.first_outputs[0]
        return first.ndim > 1 and first.shape[0] == 1


def by_place(outputs: Sequence[Array], axis: int) -> Array:
    """Returns several outputs as one array ``[places, classes]``."""
    return np.moveaxis(np.concatenate(outputs), axis, -1).reshape(-1, outputs[0].shape[axis])


def sum_to(total: float, values: Array) -> bool:
    """Says whether the rows are shares of the total.

    Enlarging a map may take some a little below 0.
    """
    are_shares = values.shape[1] > 1 and values.min() > -0.25 * total
    return bool(are_shares and np.allclose(values.sum(axis=1), total, rtol=0.01))
