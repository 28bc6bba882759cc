"""Running text through the float model, layer by layer, to see what each matrix is given."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgekit._arrays import Array
from edgekit._errors import InputError
from edgekit._progress import track
from edgekit_converters.float_model import FloatModel, Linear
from edgekit_converters.forward import Forward, exact
from edgekit_converters.quantizers.statistics import InputStatistics
from edgekit_converters.scratch import Scratch


def calibrate(
    model: FloatModel, windows: Sequence[Array], context: int, scratch: Scratch
) -> Iterator[tuple[Linear, InputStatistics]]:
    """Each matrix in order, ending with the head.

    A window's first token stays in the statistics: it carries the massive activations.
    """
    forward = Forward(model.spec, context)
    keys = [f"hidden.{number}" for number in range(len(windows))]
    table = model.embedding().weight
    for key, window in zip(keys, windows, strict=True):
        scratch.put(key, forward.embed(table, window[None]))
    del table
    seen: dict[str, InputStatistics] = {}

    def watch(linear: Linear, inputs: Array) -> Array:
        seen[linear.name].add(inputs)
        return exact(linear, inputs)

    for index in track(range(len(model.spec.layers)), "Calibrating"):
        layer = model.layer(index)
        seen = {linear.name: InputStatistics(linear.weight.shape[1]) for linear in layer.linears}
        for key in keys:
            scratch.put(key, forward.layer(layer, scratch.get(key), watch))
        yield from (_checked(linear, seen[linear.name]) for linear in layer.linears)

    head, statistics = model.head(), InputStatistics(model.spec.hidden_size)
    for key in keys:
        statistics.add(forward.head_inputs(head, scratch.get(key))[0])
    yield _checked(head.linear, statistics)


def _checked(linear: Linear, statistics: InputStatistics) -> tuple[Linear, InputStatistics]:
    if not np.isfinite(statistics.gram).all():
        raise InputError(
            f"The float model overflows before {linear.name}. Its weights are damaged."
        )
    return linear, statistics
