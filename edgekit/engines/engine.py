"""What the rest of edgekit needs from a runtime."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from edgekit.bundle.manifest import Part
from edgekit.bundle.verification import Method
from edgekit.common.arrays import Array
from edgekit.common.plugins import load_plugin
from edgekit.errors import BundleError, EdgekitError, InputError
from edgekit.files.schema import changed


class Engine(Protocol):
    """One loaded part of a bundle."""

    #: Where it really runs, which for a stand-in is not where the part belongs.
    processor: str

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Returns all outputs, in the order of the part's ports.

        They are new arrays, but those of a stateful part hold only until its next call.
        """


class StockDecoder(Engine, Protocol):
    """A language model with a vendor's own signature, which needs no manifest to be run.

    It takes ``token_ids``, ``first_slot`` and ``logit_rows``, and gives ``logits``.
    """

    vocab_size: int
    #: The most tokens in one call, and in its cache.
    chunk: int
    context: int


class UnknownSignature(InputError):
    def __init__(self, path: Path, found: Iterable[str], known: str) -> None:
        taken = ", ".join(sorted(found)[:6]) or "nothing"
        super().__init__(
            f"{path} has an unknown signature: it takes {taken}. A language model in this format "
            f"must take {known}. `edgekit convert` makes one from a checkpoint."
        )


@runtime_checkable
class BindingEngine(Engine, Protocol):
    """An engine that works in the caller's arrays. They are C-contiguous, and are never copied."""

    def pin(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """Binds arrays for every later ``run``. One that is on both sides is the graph's own."""

    def run(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """Computes from ``inputs`` into ``outputs``."""

    def safe_chunk(self, chunk: int, head_dim: int, dtype: str) -> int:
        """Returns the most tokens, up to ``chunk``, for which its attention is right."""


@dataclass(frozen=True)
class StandIn:
    """Another engine, which computes a part where its own cannot."""

    runtime: str
    method: Method
    #: Where it runs, as in "it ran on the CPU".
    place: str


@dataclass(frozen=True)
class MissingProcessor:
    """Describes why a part cannot run on this machine."""

    #: What is missing, as in "this needs an NVIDIA GPU".
    needed: str
    stand_in: StandIn | None = None


@runtime_checkable
class NeedsProcessor(Protocol):
    """The class of an engine whose processor a machine may not have."""

    def missing_processor(self, part: Part) -> MissingProcessor | None: ...


def missing_processor_of(part: Part) -> MissingProcessor | None:
    engine = load_plugin("engine", part.runtime, BundleError)
    return engine.missing_processor(part) if isinstance(engine, NeedsProcessor) else None


def with_stand_ins(parts: list[Part]) -> tuple[list[Part], StandIn | None]:
    """Returns the parts as this machine can run them, and the stand-in that this took, if any."""
    usable, used = [], None
    for part in parts:
        if (missing := missing_processor_of(part)) and missing.stand_in:
            used = missing.stand_in
            part = changed(part, runtime=used.runtime)
        usable.append(part)
    return usable, used


def open_engine(folder: Path, part: Part, *, threads: int) -> Engine:
    if missing := missing_processor_of(part):
        stand_in = missing.stand_in
        other = f" `allow_fallback=True` runs it on {stand_in.place}." if stand_in else ""
        raise BundleError(f"{folder} needs {missing.needed}.{other}")
    engine = load_plugin("engine", part.runtime, BundleError)
    with FailingAs(BundleError, f"Cannot load {folder / part.files[0]}"):
        graph: Engine = engine(folder, part, threads=threads)
    return graph


def open_binding_engine(folder: Path, part: Part, *, threads: int) -> BindingEngine:
    graph = open_engine(folder, part, threads=threads)
    if not isinstance(graph, BindingEngine):
        raise BundleError(f"{part.runtime} cannot run the plans of {folder}.")
    return graph


@dataclass(frozen=True)
class FailingAs:
    """Turns a vendor's exceptions, which share no base but ``Exception``, into one of ours."""

    kind: type[EdgekitError]
    message: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, EdgekitError | MemoryError):
            raise self.kind(f"{self.message}: {error}") from error
