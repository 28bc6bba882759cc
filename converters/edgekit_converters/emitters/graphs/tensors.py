"""Tensors as strided views, so that most changes of shape move nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgekit_converters.emitters.graphs.sizes import Size, exact_quotient, product, rounded_up

LANES = 16
#: The buffer that is the program's file.
FILE = 1


@dataclass(frozen=True)
class Tensor:
    buffer: int
    #: The offset and the strides count floats.
    offset: Size
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]

    @staticmethod
    def laid_out(
        buffer: int, shape: Sequence[Size], order: Sequence[int] | None = None, padded: bool = False
    ) -> "Tensor":
        """``order`` lists the axes from the outermost. ``padded`` gives the last whole vectors."""
        strides: list[Size] = [0] * len(shape)
        stride: Size = 1
        for number, axis in enumerate(reversed(range(len(shape)) if order is None else order)):
            strides[axis] = stride
            stride *= _with_padding(shape[axis]) if padded and not number else shape[axis]
        return Tensor(buffer, 0, tuple(shape), tuple(strides))

    @property
    def rank(self) -> int:
        return len(self.shape)

    def has_vectors_along(self, axis: int) -> bool:
        return 1 in (self.strides[axis], self.shape[axis])

    def permuted(self, axes: Sequence[int]) -> "Tensor":
        shape, strides = (tuple(own[axis] for axis in axes) for own in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, axis: int, start: Size, count: Size, step: int = 1) -> "Tensor":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        offset = self.offset + start * self.strides[axis]
        return Tensor(self.buffer, offset, tuple(shape), tuple(strides))

    def broadcast(self, shape: Sequence[Size]) -> "Tensor":
        own = (0 if size == 1 else s for size, s in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=tuple(shape), strides=(*[0] * (len(shape) - self.rank), *own))

    def reshaped(self, shape: Sequence[Size]) -> "Tensor | None":
        """Returns ``None`` if the values would have to move."""
        runs = [(size, stride) for size, (stride,) in merged_axes(self.shape, [self.strides])]
        strides: list[Size] = []
        for size in reversed(shape):
            left, stride = runs.pop() if runs else (1, 1)
            if (rest := exact_quotient(left, size)) is None:
                return None
            strides.insert(0, stride)
            runs += [] if rest == 1 else [(rest, stride * size)]
        return None if runs else replace(self, shape=tuple(shape), strides=tuple(strides))

    def as_dense(self, shape: Sequence[Size]) -> "Tensor | None":
        """Does what ``reshaped`` does for a tensor without gaps, and trusts the new shape."""
        is_dense = merged_axes(self.shape, [self.strides]) in ([], [(product(self.shape), (1,))])
        return (
            replace(Tensor.laid_out(self.buffer, shape), offset=self.offset) if is_dense else None
        )


def _with_padding(channels: Size) -> Size:
    """Pixels that lie a high power of two apart would all compete for a few places in a cache."""
    whole = rounded_up(channels, LANES)
    return whole + LANES if whole % 256 == 0 else whole


def merged_axes(
    shape: Sequence[Size], all_strides: Sequence[Sequence[Size]]
) -> list[tuple[Size, tuple[Size, ...]]]:
    """Returns the fewest axes that walk some tensors together, each with its size and strides."""
    axes: list[tuple[Size, tuple[Size, ...]]] = []
    for size, *strides in zip(shape, *all_strides, strict=True):
        if size == 1:
            continue
        joins = axes and axes[-1][1] == tuple(stride * size for stride in strides)
        axes.append((axes.pop()[0] * size if joins else size, tuple(strides)))
    return axes
