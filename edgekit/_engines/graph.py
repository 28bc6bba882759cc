"""What the rest of edgekit needs from a runtime."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from edgekit._arrays import Array
from edgekit._bundle.manifest import Part
from edgekit._errors import BundleError
from edgekit._plugins import load_plugin


class Graph(Protocol):
    """One loaded part of a bundle. Arrays are C-contiguous, and are never copied."""

    #: Where it really runs, which for a reference engine is not where the part belongs.
    processor: str

    def pin(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """Use these arrays in every later run. One that is on both sides is updated in place."""

    def run(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """Compute from ``inputs`` into ``outputs``."""

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """All outputs in new arrays, in the order of the part's ports. Pins play no part."""


def open_graph(folder: Path, part: Part, *, threads: int, shared: bool = False) -> Graph:
    """A ``shared`` graph is one of many, which draw their working memory from one pool."""
    engine = load_plugin("engine", part.runtime, BundleError)
    graph: Graph = engine(folder, part, threads=threads, shared=shared)
    return graph
