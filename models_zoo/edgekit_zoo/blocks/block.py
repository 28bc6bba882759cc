"""What all blocks share: they nest, they name and load their tensors, and they declare state."""

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from edgekit.common.arrays import Array
from edgekit_zoo.blocks.ops import Feature, T

Shape = tuple[int, ...]


_Found = TypeVar("_Found", bound="Block")
_Self = TypeVar("_Self", bound="Block")


class Read(Protocol):
    def __call__(self, name: str, part: tuple[slice, ...] = ()) -> Array:
        """Gives a checkpoint's tensor, or a part of it, as float32."""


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


@dataclass(frozen=True)
class Block:
    """A piece of a model. An architecture makes it without weights, and ``loaded`` adds them."""

    def __call__(self, ops: Any, x: Any) -> Any:
        """Computes the block, in whichever framework ``ops`` writes."""
        raise NotImplementedError

    @property
    def state(self) -> KvCache | RecurrentState | None:
        """What this block keeps from one call to the next."""
        return None

    @property
    def needs(self) -> Set[Feature]:
        """What a target must have for this block, beyond what a Llama needs."""
        return frozenset()

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        """Yields the name and the shape of each checkpoint tensor that it reads."""
        for inner in self._inner_blocks().values():
            yield from inner.tensors()

    def loaded(self: _Self, read: Read) -> _Self:
        return self._with_inner(lambda inner: inner.loaded(read))

    def find(self, kind: type[_Found]) -> Iterator[_Found]:
        """Yields the blocks of this kind, among itself and all that it contains."""
        if isinstance(self, kind):
            yield self
        for inner in self._inner_blocks().values():
            yield from inner.find(kind)

    def rewritten(self: _Self, kind: type[_Found], change: Callable[[_Found], _Found]) -> _Self:
        """Returns a copy in which ``change`` was applied to each block of this kind that it
        contains.
        """

        def rewrite(inner: Block) -> Block:
            return change(inner) if isinstance(inner, kind) else inner.rewritten(kind, change)

        return self._with_inner(rewrite)

    def _inner_blocks(self) -> dict[str, "Block"]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Block)}

    def _with_inner(self: _Self, change: Callable[["Block"], Any]) -> _Self:
        return replace(self, **{name: change(b) for name, b in self._inner_blocks().items()})


def weights() -> Any:
    """Makes a field for an array that is empty until the block is loaded."""
    return field(default_factory=lambda: np.empty(0, np.float32), compare=False, repr=False)


def apply_blocks(blocks: Iterable[Block], ops: object, x: T) -> T:
    for block in blocks:
        x = block(ops, x)
    return x
