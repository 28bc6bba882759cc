"""Parts for edgekit's own CPU engine. One such as a picture encoder is computed in one call."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edgekit.bundle.manifest import Part
from edgekit.common.arrays import Array
from edgekit.errors import BundleError
from edgekit.native.binding import Program


def open_program(folder: Path, part: Part, *, threads: int, capacity: int) -> Program:
    if part.processor != "cpu":
        raise BundleError(f"edgekit's engine has no processor {part.processor!r}.")
    return Program(folder / part.files[0], threads=threads, capacity=capacity)


class NativeEngine:
    processor = "cpu"

    def __init__(self, folder: Path, part: Part, *, threads: int) -> None:
        [self._input], [self._output] = part.inputs, part.outputs
        self._shape = [int(size) for size in self._output.shape]
        capacity = int(part.settings["tokens"])
        self._program = open_program(folder, part, threads=threads, capacity=capacity)

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        output = np.empty(self._shape, np.float32)
        self._program.run(inputs[self._input.name], output, tokens=1)
        return {self._output.name: output}
