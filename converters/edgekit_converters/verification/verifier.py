"""Running a compiled model for its verification, on whatever this machine has for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit.bundle.manifest import Part
from edgekit.bundle.verification import Method
from edgekit.engines.engine import open_engine, with_stand_ins
from edgekit.engines.onnxruntime.gpu import GpuEngine
from edgekit.files.schema import changed
from edgekit_converters.targets import Compiled, Target
from edgekit_converters.toolchains import contained


@dataclass(frozen=True)
class Verifier:
    """Describes how this machine runs a target's parts: on their runtime, a stand-in or an
    emulator.
    """

    target: Target
    #: The parts, with the runtimes that run them on this machine.
    parts: list[Part]
    method: Method
    #: What ran where, if the method alone does not say.
    scope: str | None

    @staticmethod
    def of(target: Target, compiled: Compiled) -> "Verifier":
        if target.toolchain is None:
            return Verifier(target, compiled.parts, target.cells[0].method, compiled.scope)
        parts, stand_in = contained.call(target.toolchain, with_stand_ins, compiled.parts)
        if stand_in is None:
            return Verifier(target, parts, "executed", compiled.scope)
        return Verifier(target, parts, stand_in.method, f"it ran on {stand_in.place}")

    def stream(self, function: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
        """Calls a generator function wherever the parts can run."""
        if self.target.emulator:
            return self.target.emulator(function, *arguments)
        if self.target.toolchain:
            return contained.stream(self.target.toolchain, function, *arguments)
        return function(*arguments)

    def recorded(self, folder: Path, parts: list[Part]) -> list[Part]:
        """Returns the bundle's parts, with what only running them tells."""
        if self.target.toolchain is None:
            return parts
        found = list(self.stream(placements, folder, self.parts))
        updates = ({"verification": self.method, **placement} for placement in found)
        return [changed(part, **u) for part, u in zip(parts, updates, strict=True)]


def placements(folder: Path, parts: list[Part]) -> Iterator[dict[str, Any]]:
    """Yields the placement of each part's operators.

    A GPU's provider chooses its operators when it loads a graph.
    """
    for part in parts:
        is_open = part.processor == "gpu" and part.ops_outside is None
        engine = open_engine(folder, part, threads=1) if is_open else None
        found = engine.placement() if isinstance(engine, GpuEngine) else None
        yield {"partitions": found[0], "ops_outside": found[1]} if found else {}
