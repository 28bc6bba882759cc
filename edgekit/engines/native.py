"""Parts for edgekit's own CPU engine that are computed in one call."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edgekit.binding.program import GraphProgram, Program
from edgekit.bundle.manifest import Part
from edgekit.common.arrays import Array
from edgekit.errors import BundleError


class NativeEngine:
    """A model that is one graph, or a language model's picture encoder, which has ``tokens``."""

    processor = "cpu"

    def __init__(self, folder: Path, part: Part, *, threads: int) -> None:
        if part.processor != self.processor:
            raise BundleError(f"edgekit's engine has no processor {part.processor!r}.")
        self._part, path = part, folder / part.files[0]
        self._program: Program | GraphProgram
        if tokens := part.settings.get("tokens"):
            self._program = Program(path, threads=threads, capacity=int(tokens))
        else:
            self._program = GraphProgram(path, threads=threads)

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        given, ports = [inputs[port.name] for port in self._part.inputs], self._part.outputs
        if isinstance(self._program, GraphProgram):
            outputs = self._program.run(given)
        else:
            outputs = [np.empty([int(size) for size in ports[0].shape], np.float32)]
            self._program.run(given[0], outputs[0], tokens=1)
        if len(outputs) != len(ports):
            raise BundleError("The bundle's program has other outputs than its manifest names.")
        return {port.name: output for port, output in zip(ports, outputs, strict=True)}
