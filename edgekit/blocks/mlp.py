"""The feed-forward half of a layer."""

from dataclasses import dataclass

from edgekit.blocks.ops import Activation, Ops, T
from edgekit.blocks.residual import Branch
from edgekit.common.arrays import Array


@dataclass(frozen=True)
class Mlp(Branch):
    activation: Activation

    def __call__(self, ops: Ops[T], x: T) -> T:
        return self.writer(ops, ops.activate(self.reader(ops, x), self.activation))


@dataclass(frozen=True)
class GatedMlp(Branch):
    activation: Activation
    #: If set, it mixes runs of the inner channels, and the writer's weights undo that.
    inner_mix: Array | None = None

    def __call__(self, ops: Ops[T], x: T) -> T:
        gate, up = ops.project(x, self.reader)
        inner = ops.multiply(ops.activate(gate, self.activation), up)
        if self.inner_mix is not None:
            inner = ops.mix(inner, self.inner_mix, self.writer.inputs)
        return self.writer(ops, inner)
