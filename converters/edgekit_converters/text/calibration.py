"""Running text through the float model, layer by layer, to see what each matrix is given."""

from collections.abc import Callable, Iterator, Sequence
from itertools import starmap
from typing import Protocol, TypeVar

import numpy as np

from edgekit._arrays import Array
from edgekit._errors import InputError
from edgekit._progress import track
from edgekit_converters.quantizers.statistics import InputStatistics
from edgekit_converters.text.float_model import FloatModel, Linear
from edgekit_converters.text.forward import Forward, exact
from edgekit_converters.text.scratch import Scratch


class Watcher(Protocol):
    def add(self, inputs: Array) -> None: ...


_Watcher = TypeVar("_Watcher", bound=Watcher)


def walk(
    model: FloatModel,
    windows: Sequence[Array],
    context: int,
    scratch: Scratch,
    watcher: Callable[[Linear], _Watcher],
    stage: str,
) -> Iterator[tuple[Linear, _Watcher]]:
    """Each matrix in order, ending with the head, and a watcher that saw all its inputs.

    A window's first token is not left out: it carries the massive activations.
    """
    forward = Forward(model.spec, context)
    keys = [f"hidden.{number}" for number in range(len(windows))]
    table = model.embedding().weight
    for key, window in zip(keys, windows, strict=True):
        scratch.put(key, forward.embed(table, window[None]))
    del table
    seen: dict[str, _Watcher] = {}

    def watch(linear: Linear, inputs: Array) -> Array:
        seen[linear.name].add(inputs)
        return exact(linear, inputs)

    for index in track(range(len(model.spec.layers)), stage):
        layer = model.layer(index)
        seen = {linear.name: watcher(linear) for linear in layer.linears}
        for key in keys:
            scratch.put(key, forward.layer(layer, scratch.get(key), watch))
        yield from ((linear, seen[linear.name]) for linear in layer.linears)

    head = model.head()
    last = watcher(head.linear)
    for key in keys:
        last.add(forward.head_inputs(head, scratch.get(key))[0])
    yield head.linear, last


def calibrate(
    model: FloatModel, windows: Sequence[Array], context: int, scratch: Scratch
) -> Iterator[tuple[Linear, InputStatistics]]:
    def statistics(linear: Linear) -> InputStatistics:
        return InputStatistics(linear.weight.shape[1])

    return starmap(_checked, walk(model, windows, context, scratch, statistics, "Calibrating"))


def _checked(linear: Linear, statistics: InputStatistics) -> tuple[Linear, InputStatistics]:
    if not np.isfinite(statistics.gram).all():
        raise InputError(
            f"The float model overflows before {linear.name}. Its weights are damaged."
        )
    return linear, statistics
