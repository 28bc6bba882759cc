"""Mix the inputs of each ``down`` matrix in short runs, with a Hadamard matrix.

Those inputs are products of two activations, so a few of them are far larger than the rest in
every token, and they are different ones each time. The activation in between keeps a rotation
from folding into the weights, so this one runs as a small float product.
"""

from dataclasses import dataclass, replace

from edgekit.blocks.block import Block
from edgekit.blocks.mlp import GatedMlp
from edgekit_converters.passes.rotate import hadamard


@dataclass(frozen=True)
class MixInner:
    size: int

    def __call__(self, block: Block) -> Block:
        return block.rewritten(GatedMlp, self._mixed)

    def _mixed(self, mlp: GatedMlp) -> GatedMlp:
        weight, mix = mlp.writer.weight, hadamard(mlp.writer.inputs, self.size)
        if len(mix) == 1:
            return mlp
        mixed = (weight.reshape(-1, len(mix)) @ mix).reshape(weight.shape)
        return replace(mlp, inner_mix=mix, writer=replace(mlp.writer, weight=mixed))
