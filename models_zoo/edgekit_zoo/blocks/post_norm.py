"""The blocks of BERT, which normalises the stream itself after each step."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from edgekit.common.arrays import Array
from edgekit_zoo.blocks.block import Block, Read, Shape, weights
from edgekit_zoo.blocks.linear import Linear
from edgekit_zoo.blocks.norms import LayerNorm
from edgekit_zoo.blocks.ops import EncoderOps, T
from edgekit_zoo.blocks.residual import Branch


@dataclass(frozen=True)
class PositionedEmbedding(Block):
    """A token's row, plus one for its position. Once loaded, that includes the first segment's."""

    table: Linear
    norm: LayerNorm
    #: The number of rows of each of the checkpoint's tables: of positions, and then of segments.
    tensor_rows: tuple[tuple[str, int], ...]
    #: The rows of the first table that a text's tokens take.
    used: range
    positions: Array = weights()

    def __call__(self, ops: EncoderOps[T], x: T) -> T:
        return self.norm(ops, ops.add_positions(ops.look_up(x, self.table), self.positions))

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        yield from super().tensors()
        yield from ((name, (rows, self.table.inputs)) for name, rows in self.tensor_rows)

    def loaded(self, read: Read) -> "PositionedEmbedding":
        positions, *segments = (read(name) for name, _ in self.tensor_rows)
        rows = sum((table[0] for table in segments), start=positions[self.used])
        return replace(super().loaded(read), positions=rows)


@dataclass(frozen=True)
class PostNormed(Block):
    branch: Branch
    norm: LayerNorm

    def __call__(self, ops: EncoderOps[T], x: T) -> T:
        return self.norm(ops, ops.add(x, self.branch(ops, x)))
