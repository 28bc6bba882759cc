"""Running a compiled model for its verification, on whatever this machine has for it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.folder import Runnable
from edgekit._bundle.manifest import Method, Part
from edgekit._engines.graph import open_graph
from edgekit._host import default_threads
from edgekit._progress import report
from edgekit._text.loading import open_decoder
from edgekit_converters import contained
from edgekit_converters.graphs.samples import Sample, Stored
from edgekit_converters.text.chunk_sizes import AtSize, logits_at_each_size

_DECODED_TOKENS = 8
_SHORT_WINDOW = 256


@dataclass(frozen=True)
class Rehearsal:
    toolchain: str | None
    #: As they run here.
    parts: list[Part]
    method: Method
    scope: str | None = None

    def stream(self, function: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
        if self.toolchain is None:
            return function(*arguments)
        name = f"{function.__module__}:{function.__name__}"
        return contained.stream(self.toolchain, name, *arguments)

    def recorded(self, folder: Path, parts: list[Part]) -> list[Part]:
        """The bundle's parts, with what only running them tells."""
        if self.toolchain is None:
            return parts
        found = self.stream(placements, folder, self.parts)
        updates = ({"verification": self.method, **placement} for placement in list(found))
        return [part.model_copy(update=u) for part, u in zip(parts, updates, strict=True)]


def rehearse(toolchain: str | None, parts: list[Part], declared: Method) -> Rehearsal:
    rehearsal = Rehearsal(toolchain, parts, declared)
    if toolchain is None:
        return rehearsal
    usable, stand_in = contained.call(toolchain, "edgekit._engines.graph:with_stand_ins", parts)
    if stand_in is None:
        return replace(rehearsal, method="executed")
    return Rehearsal(toolchain, usable, stand_in.method, f"it ran on {stand_in.place}")


def placements(folder: Path, parts: list[Part]) -> Iterator[dict[str, Any]]:
    """A GPU's provider chooses its operators when it loads a graph."""
    for part in parts:
        found = None
        if part.processor == "gpu" and part.ops_outside is None:
            ask = getattr(open_graph(folder, part, threads=1), "placement", None)
            found = ask and ask()
        yield {"partitions": found[0], "ops_outside": found[1]} if found else {}


def outputs_of(folder: Path, part: Part, samples: Stored) -> Iterator[Sample]:
    report("Verifying", 0, len(samples))
    return map(open_graph(folder, part, threads=default_threads()).compute, samples)


def logits_of(
    model: Runnable,
    windows: Sequence[Array],
    passage: Array | None = None,
    most_tokens: float = float("inf"),
) -> Iterator[Array | AtSize]:
    """First those of the passage at each size of chunk, and then those of each window.

    A window's last tokens go in one by one, because decode has kernels of its own.
    ``most_tokens`` holds on a CPU. The windows are then cut short, and the last are left out.
    """
    report("Verifying", 0, len(windows))
    decoder = open_decoder(model)
    is_slow = decoder.processor == "cpu" and most_tokens < sum(map(len, windows))
    if passage is not None:
        yield from logits_at_each_size(decoder, passage, extremes_only=is_slow)
    if is_slow:
        windows = [w[:_SHORT_WINDOW] for w in windows[: max(int(most_tokens / _SHORT_WINDOW), 1)]]
    for ids in windows:
        decoder.truncate(0)
        pieces = np.split(ids, range(max(len(ids) - _DECODED_TOKENS, 1), len(ids)))
        yield np.concatenate([decoder.extend(piece, logits=len(piece)) for piece in pieces])


def verifiable_chunk(model: Runnable, most_on_cpu: int) -> Iterator[int]:
    """The largest that this machine computes rightly, and in a bearable time."""
    decoder = open_decoder(model)
    yield min(decoder.chunk, most_on_cpu) if decoder.processor == "cpu" else decoder.chunk
