"""What the rest of edgekit needs from a runtime."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from edgekit._arrays import Array
from edgekit._bundle.manifest import Method, Part
from edgekit._errors import BundleError, EdgekitError
from edgekit._plugins import load_plugin


class Graph(Protocol):
    """One loaded part of a bundle."""

    #: Where it really runs, which for a stand-in is not where the part belongs.
    processor: str

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """All outputs, in the order of the part's ports.

        They are new arrays, but those of a stateful part hold only until its next call.
        """


class BoundGraph(Graph, Protocol):
    """A graph that works in the caller's arrays. They are C-contiguous, and are never copied."""

    def pin(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """Use these arrays in every later ``run``. One that is on both sides is the graph's own."""

    def run(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """Compute from ``inputs`` into ``outputs``."""

    def safe_chunk(self, chunk: int, head_dim: int, dtype: str) -> int:
        """The most tokens, up to ``chunk``, for which its attention is right."""


@dataclass(frozen=True)
class StandIn:
    """Another engine, which computes a part where its own cannot."""

    runtime: str
    method: Method
    #: Completes "it ran on".
    place: str


@dataclass(frozen=True)
class Lack:
    """Why a part cannot run on this machine. An engine's static method ``lack`` gives it."""

    #: Completes "this needs".
    needed: str
    stand_in: StandIn | None = None


def lack_of(part: Part) -> Lack | None:
    ask = getattr(load_plugin("engine", part.runtime, BundleError), "lack", None)
    return ask(part) if ask else None


def with_stand_ins(parts: list[Part]) -> tuple[list[Part], StandIn | None]:
    """The parts as this machine can run them, and the stand-in that this took, if any."""
    usable, used = [], None
    for part in parts:
        if (lack := lack_of(part)) and lack.stand_in:
            used = lack.stand_in
            part = part.model_copy(update={"runtime": used.runtime})
        usable.append(part)
    return usable, used


def open_graph(folder: Path, part: Part, *, threads: int, shared: bool = False) -> Graph:
    """A ``shared`` graph is one of many, which draw their working memory from one pool."""
    if lack := lack_of(part):
        other = f" --allow-fallback runs it on {lack.stand_in.place}." if lack.stand_in else ""
        raise BundleError(f"{folder} needs {lack.needed}.{other}")
    engine = load_plugin("engine", part.runtime, BundleError)
    with FailingAs(BundleError, f"Cannot load {folder / part.files[0]}"):
        graph: Graph = engine(folder, part, threads=threads, shared=shared)
    return graph


def open_bound(folder: Path, part: Part, *, threads: int, shared: bool = False) -> BoundGraph:
    graph = open_graph(folder, part, threads=threads, shared=shared)
    if not hasattr(graph, "pin"):
        raise BundleError(f"{part.runtime} cannot run the plans of {folder}.")
    return graph  # type: ignore[return-value]


@dataclass(frozen=True)
class FailingAs:
    """Vendors' exceptions share no base but ``Exception``."""

    kind: type[EdgekitError]
    message: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, EdgekitError | MemoryError):
            raise self.kind(f"{self.message}: {error}") from error
