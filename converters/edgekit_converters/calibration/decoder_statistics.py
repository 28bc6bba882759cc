"""Running text through the float model, layer by layer, to see what each matrix is given."""

from collections.abc import Callable, Iterator, Sequence
from itertools import starmap
from typing import Protocol, TypeVar

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit_converters.calibration.scratch import Scratch
from edgekit_converters.models.float_decoder import FloatDecoder
from edgekit_converters.models.reference.ops import NumpyOps, exact
from edgekit_converters.quantizers.statistics import InputStatistics
from edgekit_zoo.blocks import Linear


class Watcher(Protocol):
    def add(self, inputs: Array) -> None: ...


_Watcher = TypeVar("_Watcher", bound=Watcher)


def walk(
    model: FloatDecoder,
    windows: Sequence[Array],
    context: int,
    scratch: Scratch,
    watcher: Callable[[Linear], _Watcher],
    stage: str,
) -> Iterator[tuple[Linear, _Watcher]]:
    """Yields each matrix in order, ending with the head, and a watcher that saw all its inputs.

    Tables that are only looked up are left out. A matrix's experts share one watcher.
    A window's first token is not left out: it carries the massive activations.
    """
    seen: dict[str, _Watcher] = {}

    def watch(linear: Linear, inputs: Array, rows: slice | Array) -> Array:
        if linear.name not in seen:
            seen[linear.name] = watcher(linear)
        seen[linear.name].add(inputs)
        return exact(linear, inputs, rows)

    ops, keys = NumpyOps(model.spec, context, watch), [f"hidden.{n}" for n in range(len(windows))]
    for key, window in zip(keys, windows, strict=True):
        scratch.put(key, window[None])
    shared: dict[str, dict[str, Array]] = {key: {} for key in keys}
    for block in model.body(stage):
        seen = {}
        for key in keys:
            ops.shared = shared[key]
            scratch.put(key, block(ops, scratch.get(key)))
        yield from ((each, seen[each.name]) for each in block.find(Linear) if each.name in seen)

    head = model.head()
    last = watcher(head.linear)
    for key in keys:
        last.add(head.linear_inputs(ops, scratch.get(key))[0])
    yield head.linear, last


def calibrate(
    model: FloatDecoder,
    windows: Sequence[Array],
    context: int,
    scratch: Scratch,
    *,
    with_ranges: bool = True,
) -> Iterator[tuple[Linear, InputStatistics]]:
    def statistics(linear: Linear) -> InputStatistics:
        return InputStatistics(linear.weight.shape[1], with_ranges=with_ranges)

    return starmap(_checked, walk(model, windows, context, scratch, statistics, "Calibrating"))


def _checked(linear: Linear, statistics: InputStatistics) -> tuple[Linear, InputStatistics]:
    if not np.isfinite(statistics.gram).all():
        raise InputError(
            f"The float model overflows before {linear.name}. Its weights are damaged."
        )
    return linear, statistics
