"""Convolutions over the last few tokens."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from edgekit.common.arrays import Array
from edgekit_zoo.blocks.block import Block, Read, RecurrentState, Shape, weights
from edgekit_zoo.blocks.ops import RecurrentOps, T
from edgekit_zoo.blocks.residual import Branch


@dataclass(frozen=True)
class Convolution(Block):
    """Each channel has taps of its own."""

    module: str
    channels: int
    #: How many tokens it sees, the present one included.
    length: int
    has_bias: bool = False
    taps: Array = weights()  # [length, channels], the oldest token first
    bias: Array | None = None

    def __call__(self, ops: RecurrentOps[T], x: T) -> T:
        return ops.convolve(x, self)

    @property
    def state(self) -> RecurrentState:
        return RecurrentState((1, self.length - 1, self.channels))

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        yield f"{self.module}.weight", (self.channels, 1, self.length)
        if self.has_bias:
            yield f"{self.module}.bias", (self.channels,)

    def loaded(self, read: Read) -> "Convolution":
        bias = read(f"{self.module}.bias") if self.has_bias else None
        return replace(self, taps=read(f"{self.module}.weight")[:, 0].T, bias=bias)


@dataclass(frozen=True)
class ShortConvolution(Branch):
    """A convolution between two gates, which LFM2 uses in place of attention."""

    convolution: Convolution

    def __call__(self, ops: RecurrentOps[T], x: T) -> T:
        input_gate, output_gate, values = ops.project(x, self.reader)
        mixed = self.convolution(ops, ops.multiply(input_gate, values))
        return self.writer(ops, ops.multiply(output_gate, mixed))
