"""A layer: the residual stream, the branches that read it and add to it, and the MLPs."""

from collections.abc import Set
from dataclasses import dataclass

from edgekit.common.arrays import Array
from edgekit_zoo.blocks.block import Block
from edgekit_zoo.blocks.linear import Linear
from edgekit_zoo.blocks.norms import RmsNorm
from edgekit_zoo.blocks.ops import Activation, Feature, Ops, T


@dataclass(frozen=True)
class Branch(Block):
    """One matrix of a branch reads the residual stream, and one writes to it."""

    reader: Linear
    writer: Linear


@dataclass(frozen=True)
class Residual(Block):
    norm: RmsNorm
    branch: Branch
    #: Applies to the branch's output, before that is added to the stream.
    post_norm: RmsNorm | None = None
    #: A second branch, which reads the same input and adds to the output of the first.
    beside: Branch | None = None

    def __call__(self, ops: Ops[T], x: T) -> T:
        update = self.branch(ops, normed := self.norm(ops, x))
        if self.beside:
            update = ops.add(update, self.beside(ops, normed))
        return ops.add(x, self.post_norm(ops, update) if self.post_norm else update)


@dataclass(frozen=True)
class Layer(Block):
    """The mixer passes information between tokens, and the MLP works on each token alone."""

    mixer: Residual
    mlp: Residual | None = None

    def __call__(self, ops: Ops[T], x: T) -> T:
        x = self.mixer(ops, x)
        return self.mlp(ops, x) if self.mlp else x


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
        return self.writer(ops, self._gated(ops, *ops.project(x, self.reader)))

    def _gated(self, ops: Ops[T], gate: T, up: T) -> T:
        inner = ops.multiply(ops.activate(gate, self.activation), up)
        if self.inner_mix is None:
            return inner
        return ops.mix(inner, self.inner_mix, self.writer.inputs)

    @property
    def needs(self) -> Set[Feature]:
        return {"squared ReLU"} if self.activation == "relu2" else set()
