"""What blocks keep between calls, and how each kind goes back to an earlier token."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KvCache:
    """Keys and values for each token. Going back only forgets the later ones."""

    heads: int
    head_dim: int
    #: How many of the latest tokens are read. ``None`` is all of them.
    window: int | None

    @property
    def kind(self) -> str:
        return "window" if self.window else "full"


@dataclass(frozen=True)
class RecurrentState:
    """An array of a fixed size, which every token overwrites. Going back needs a snapshot."""

    shape: tuple[int, ...]
    kind = "recurrent"
