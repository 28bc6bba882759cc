"""A gated convolution over the last few tokens, which hybrid models use in place of attention."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from edgekit.blocks.block import Read, RecurrentState, Shape, weights
from edgekit.blocks.ops import RecurrentOps, T
from edgekit.blocks.residual import Branch
from edgekit.common.arrays import Array


@dataclass(frozen=True)
class ShortConvolution(Branch):
    name: str
    module: str
    #: How many tokens it sees, the present one included.
    length: int
    taps: Array = weights()  # [length, channels], the oldest token first

    def __call__(self, ops: RecurrentOps[T], x: T) -> T:
        input_gate, output_gate, values = ops.project(x, self.reader)
        mixed = ops.convolve(ops.multiply(input_gate, values), self)
        return self.writer(ops, ops.multiply(output_gate, mixed))

    @property
    def state(self) -> RecurrentState:
        return RecurrentState((1, self.length - 1, self.writer.inputs))

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        yield from super().tensors()
        yield f"{self.module}.weight", (self.writer.inputs, 1, self.length)

    def loaded(self, read: Read) -> "ShortConvolution":
        return replace(super().loaded(read), taps=read(f"{self.module}.weight")[:, 0].T)
