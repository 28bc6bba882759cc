"""Arrays as the library's tensors, and back."""

import math
from collections.abc import Sequence
from ctypes import c_float

import numpy as np

from edgekit.binding import library as c
from edgekit.common.arrays import Array


def tensors_of(arrays: Sequence[Array]) -> c.Tensors:
    """Describes arrays as float32. The result keeps the converted ones alive."""
    floats = [np.asarray(array, np.float32, order="C") for array in arrays]
    items = [c.Tensor(a.ctypes.data, a.ndim, a.shape[: c.MOST_AXES]) for a in floats]
    tensors = c.Tensors((c.Tensor * len(items))(*items), len(items))
    tensors.floats = floats
    return tensors


def copy_of(address: int | None, shape: Sequence[int]) -> Array:
    if not address:
        return np.empty(shape, np.float32)
    values = (c_float * math.prod(shape)).from_address(address)
    return np.frombuffer(memoryview(values), np.float32).reshape(shape).copy()


def arrays_of(tensors: c.Tensors) -> list[Array]:
    """Copies tensors out of the library's memory."""
    items = tensors.items[: tensors.count]
    return [copy_of(item.values, item.shape[: item.rank]) for item in items]
