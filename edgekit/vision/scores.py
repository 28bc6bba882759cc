"""The scores of whole outputs, for tools that compare models, and the names of classes."""

import numpy as np

from edgekit.bundle.vision import Classes
from edgekit.common.arrays import Array


def by_class(output: Array, classes: Classes) -> Array:
    """Returns ``[classes]`` or ``[height, width, classes]``, as the model gave them."""
    if output.size == classes.count:
        return output.reshape(-1)
    return np.asarray(np.moveaxis(output, classes.axis, -1)[0])


def scores_of(values: Array, classes: Classes) -> Array:
    """Turns values into scores, along the last axis."""
    if classes.scores == "softmax":
        odds = np.exp(values - values.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))
    return np.asarray((1 + np.tanh(values / 2)) / 2) if classes.scores == "sigmoid" else values


def best_class(values: Array, classes: Classes) -> Array:
    """Returns the class with the highest value.

    With one output, the classes are 0 for no and 1 for yes.
    """
    if classes.count == 1:
        return np.asarray(scores_of(values, classes)[..., 0] > 0.5, np.int64)
    return np.asarray(values.argmax(axis=-1))


def label_of(index: int, classes: Classes) -> str:
    return (
        classes.labels[index] if classes.labels and 0 <= index < classes.count else f"class {index}"
    )
