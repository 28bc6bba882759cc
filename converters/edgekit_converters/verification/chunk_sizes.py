"""Checking each size of chunk, for which runtimes have different kernels, and going back.

One passage goes in at each size, and the same last positions are scored each time. So a kernel that
is wrong by too little for the bar still stands out against its neighbours.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.llm.session import Session
from edgekit_converters.tasks.scoring.quality import Quality

SCORED_TOKENS = 16


@dataclass(frozen=True)
class AtSize:
    tokens: int
    #: The logits of the passage's last positions.
    logits: Array
    #: The key of the verification that takes its figure. For ``rewind_kl``, as many other tokens
    #: went in before, and were taken back.
    figure: Literal["chunk_kl", "rewind_kl", "runner_kl"] = "chunk_kl"

    def kl_from(self, truth: Array) -> float | None:
        (quality := Quality()).add(self.logits, truth, np.zeros(len(truth), int))
        return quality.kl


def passage_for(windows: Sequence[Array], chunk: int, context: int) -> Array:
    """Returns a passage that is long enough for a whole chunk to follow some earlier tokens."""
    return np.resize(np.concatenate(windows), min(chunk + SCORED_TOKENS, context))


def sizes_up_to(chunk: int) -> list[int]:
    """Kernels change at powers of two, and may treat an odd row differently."""
    doublings = (1 << power for power in range(3, chunk.bit_length()))
    return sorted(size for size in {1, 3, *doublings, chunk - 1, chunk} if 0 < size <= chunk)


def logits_at_each_size(
    decoder: Session, passage: Array, *, extremes_only: bool
) -> Iterator[AtSize]:
    """Computes the passage with each size of chunk.

    Small sizes come first, so that a fault of a large one is not left in their cache.
    """
    scored = min(SCORED_TOKENS, len(passage))
    decoder.truncate(0)
    for start in range(0, len(passage) - scored, SCORED_TOKENS):
        decoder.extend(passage[start : min(start + SCORED_TOKENS, len(passage) - scored)], logits=0)
    sizes = sizes_up_to(min(decoder.chunk, len(passage)))
    if extremes_only:
        sizes = [size for size in sizes if size in (1, SCORED_TOKENS, sizes[-1])]
    for size in track(sizes, "Verifying each chunk size"):
        decoder.truncate(first := len(passage) - max(size, scored))
        pieces = (passage[start : start + size] for start in range(first, len(passage), size))
        rows = [decoder.extend(piece, logits=min(len(piece), scored)) for piece in pieces]
        yield AtSize(size, np.concatenate(rows))
        if size == 1:
            for tokens, wanted in ((np.roll(passage[first:], 1), 0), (passage[first:], scored)):
                decoder.truncate(first)
                logits = decoder.extend(tokens, logits=wanted)
            yield AtSize(scored, logits, "rewind_kl")
