"""Rounding a layer's weights, and laying them out as engine/kernels/pixels.h describes."""

import numpy as np

from edgekit.common.arrays import Array
from edgekit_converters.emitters.graphs.endings import Ending
from edgekit_converters.emitters.graphs.tensors import LANES


def in_tiles(rows: Array) -> Array:
    """Turns ``[..., outputs, columns]`` into ``[..., tiles, columns, 16]``, filled with zeros."""
    *outer, outputs, columns = rows.shape
    filled = np.pad(rows, [*[(0, 0)] * len(outer), (0, -outputs % LANES), (0, 0)])
    return filled.reshape(*outer, -1, LANES, columns).swapaxes(-1, -2)


def packed(weight: Array, ending: Ending, arithmetic: str) -> tuple[Array, Array]:
    """Returns the tiles of ``[groups, outputs, columns]``, and their terms, in four-byte items."""
    if arithmetic == "FLOATS":
        tiles, steps = in_tiles(weight.astype("<f4")), np.ones(weight.shape[:2])
        sums = np.zeros(weight.shape[:2], "<i4")
    else:
        codes, steps = _rounded(weight, in_pairs=arithmetic == "INTEGERS")
        tiles, sums = in_tiles(codes.view("<u4")), codes.sum(axis=-1, dtype="<i4")
    scale, bias, operand = (
        np.broadcast_to(values, steps.size).reshape(steps.shape)
        for values in (ending.scale, ending.bias, ending.operand)
    )
    floats = [values.astype("<f4").view("<i4") for values in (steps * scale, bias, sums, operand)]
    terms = in_tiles(np.stack([*floats[:3], sums, floats[3]], axis=-1))
    return tiles, terms.reshape(len(weight), -1, LANES)


def _rounded(weight: Array, in_pairs: bool) -> tuple[Array, Array]:
    """Returns int8 codes in whole vectors, and each row's step.

    ``in_pairs`` keeps the sum of each two neighbours within int8 too.
    """
    weight = np.pad(weight, ((0, 0), (0, 0), (0, -weight.shape[2] % LANES)))
    largest = np.abs(weight).max(axis=-1)
    if in_pairs:
        largest = np.maximum(largest, np.abs(weight[..., ::2] + weight[..., 1::2]).max(axis=-1))
    steps = np.maximum(largest / 127, np.finfo(np.float32).tiny)
    return np.rint(weight / steps[..., None]).astype(np.int8, order="C"), steps
