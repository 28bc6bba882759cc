"""A part for edgekit's own CPU engine that is computed in one call, such as a picture encoder."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edgekit.binding.program import Program
from edgekit.bundle.manifest import Part
from edgekit.common.arrays import Array
from edgekit.errors import BundleError


class NativeEngine:
    processor = "cpu"

    def __init__(self, folder: Path, part: Part, *, threads: int) -> None:
        if part.processor != self.processor:
            raise BundleError(f"edgekit's engine has no processor {part.processor!r}.")
        [self._input], [self._output] = part.inputs, part.outputs
        self._shape = [int(size) for size in self._output.shape]
        capacity = int(part.settings["tokens"])
        self._program = Program(folder / part.files[0], threads=threads, capacity=capacity)

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        output = np.empty(self._shape, np.float32)
        self._program.run(inputs[self._input.name], output, tokens=1)
        return {self._output.name: output}
