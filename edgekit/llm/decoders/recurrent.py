"""A decoder with a recurrent state, which cannot be truncated. It goes back through snapshots."""

from collections.abc import Iterable, Sequence
from functools import partial
from threading import Event

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import Cancelled
from edgekit.llm.decoders.chunked import ChunkedDecoder, Piece, Saved, runs_of

#: Decoding takes a snapshot after this many tokens. A call with several tokens always takes one.
_TOKENS_PER_SNAPSHOT = 16
MOST_SNAPSHOTS = 16
_FEWEST_SNAPSHOTS, _SNAPSHOT_BYTES = 3, 64 << 20
_START = np.empty(0, np.uint8)


def snapshots_of(state_bytes: int) -> int:
    """Returns how many copies of a state are kept. The start is zeros, and needs none."""
    return min(max(_SNAPSHOT_BYTES // max(state_bytes, 1), _FEWEST_SNAPSHOTS), MOST_SNAPSHOTS - 1)


class RecurrentDecoder(ChunkedDecoder):
    """To go back, it restores the latest snapshot before that token, and recomputes the rest.

    A runtime that hides its states has only the snapshot at the start.
    Evicting entries would leave their trace in the states, so it offers none to edit.
    """

    def __init__(self, inner: ChunkedDecoder) -> None:
        super().__init__(inner.vocab_size, inner.chunk, inner.capacity)
        self._inner, self._states = inner, [s.reshape(-1).view(np.uint8) for s in inner.states()]
        self.processor, self.kernels = inner.processor, inner.kernels
        #: Copies of the states, by the number of tokens that they had seen. The start is zeros.
        self._snapshots: dict[int, Array] = {0: _START}
        self._most_copies = snapshots_of(sum(state.nbytes for state in self._states))
        #: The input of each slot, and how many of them the states have seen, if that is known.
        self._history: list[Array] = []
        self._seen: int | None = 0

    def compute(self, pieces: Sequence[Piece], cancel: Event | None) -> None:
        if self._seen != self.length:
            self._go_back(cancel)
        # Between chunks that overlap, there is no moment at which to take a snapshot.
        for together in [pieces] if self._inner.overlaps_chunks else [[p] for p in pieces]:
            if together:
                self._advance(together, cancel)

    def compute_chunk(self, inputs: Array, first_slot: int, logits: Array) -> None:
        self._advance([(inputs, first_slot, logits)], None)

    def states(self) -> list[Array]:
        return self._states

    def resumes_at(self, length: int) -> int:
        return length if length == self._seen else _latest(self._snapshots, length)

    def snapshots_after(self, lengths: Iterable[int]) -> dict[int, Array]:
        whole, found = self.length, {}
        try:
            for length in sorted(lengths):
                self.length = length
                self.compute([], None)
                self._take_snapshot(length)
                found[length] = self._snapshots[length]
        finally:
            self.length = whole
        return found

    def saved_bytes(self, tokens: int) -> int:
        return self._inner.saved_bytes(tokens)

    def save(self) -> Saved:
        self.compute([], None)
        self._inner.length = self.length
        resumes_at = partial(_latest, [*self._snapshots, self.length])
        return Saved(self._inner.save().data, dict(self._snapshots), resumes_at)

    def restore(self, keys: Sequence[int], saved: Saved) -> None:
        self._inner.restore(keys, saved)
        self._history, self._snapshots = list(np.array(keys)), {0: _START, **saved.snapshots}
        self._seen = self.length = len(keys)
        self._take_snapshot(self.length)

    def _advance(self, pieces: Sequence[Piece], cancel: Event | None) -> None:
        if cancel is not None and cancel.is_set():
            raise Cancelled
        inputs, first_slot = np.concatenate([piece[0] for piece in pieces]), pieces[0][1]
        if len(inputs) > 1 or first_slot - max(self._snapshots) >= _TOKENS_PER_SNAPSHOT:
            self._take_snapshot(first_slot)
        self._seen = None
        self._inner.compute(pieces, cancel)
        self._history[first_slot : first_slot + len(inputs)] = inputs
        self._seen = first_slot + len(inputs)

    def _go_back(self, cancel: Event | None) -> None:
        length = self.length
        self._snapshots = {seen: kept for seen, kept in self._snapshots.items() if seen <= length}
        self._seen = self.length = max(self._snapshots)
        try:
            snapshot = self._snapshots[self.length]
            for state in self._states:
                state[...] = snapshot[: state.size] if self.length else 0
                snapshot = snapshot[state.size :]
            for run in runs_of(self._history[self.length : length]):
                self.extend(run, logits=0, cancel=cancel)
        finally:
            self.length = length

    def _take_snapshot(self, seen: int) -> None:
        """The older that snapshots are, the further apart they are kept."""
        if seen in self._snapshots or not self._states:
            return
        if len(places := [*sorted(self._snapshots), seen]) > 1 + self._most_copies:
            neighbours = zip(places, places[2:], strict=False)
            gaps = [(after - before) / (seen - before) for before, after in neighbours]
            del self._snapshots[places[1 + gaps.index(min(gaps))]]
        self._snapshots[seen] = np.concatenate(self._states)


def _latest(places: Iterable[int], length: int) -> int:
    return max(place for place in places if place <= length)
