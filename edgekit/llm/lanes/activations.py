"""The arrays that pass between the steps of a plan."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from threading import Lock

import numpy as np

from edgekit.bundle.manifest import Part, Port
from edgekit.common.arrays import Array

ACTIVATION = "activation"


class Activations:
    """Each is ``[1, chunk, width]``, and is used again once its last reader is done.

    A part with a dynamic shape sees only the chunk's real tokens. A static one also computes on
    whatever the other rows hold, and nothing reads those results.
    """

    def __init__(self, parts: Sequence[Part], chunk: int) -> None:
        self._chunk = chunk
        self._readers = Counter(
            p.index for part in parts for p in part.inputs if p.role == ACTIVATION
        )
        self._live: dict[tuple[int, int], tuple[Array, int]] = {}
        self._free: dict[tuple[str, int], list[Array]] = defaultdict(list)
        self._lock = Lock()

    def create(self, chunk: int, port: Port, tokens: int) -> Array:
        width = int(port.shape[-1])
        with self._lock:
            free = self._free[port.dtype, width]
            array = free.pop() if free else np.zeros((1, self._chunk, width), port.dtype)
            self._live[chunk, port.index] = array, self._readers[port.index]
        return self.read(chunk, port, tokens)

    def read(self, chunk: int, port: Port, tokens: int) -> Array:
        array = self._live[chunk, port.index][0]
        return array if isinstance(port.shape[1], int) else array[:, :tokens]

    def release(self, chunk: int, port: Port) -> None:
        with self._lock:
            array, readers = self._live.pop((chunk, port.index))
            if readers > 1:
                self._live[chunk, port.index] = array, readers - 1
            else:
                self._free[port.dtype, array.shape[-1]].append(array)

    def clear(self) -> None:
        self._live.clear()
