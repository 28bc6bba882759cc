"""Mix the inputs of each ``down`` matrix in short runs, with a Hadamard matrix.

Those inputs are products of two activations, so a few of them are far larger than the rest in
every token, and they are different ones each time. The activation in between keeps a rotation
from folding into the weights, so this one runs as a small float product.
"""

from dataclasses import dataclass, replace

from edgekit._arrays import Array
from edgekit_converters.text.float_model import Head, Layer
from edgekit_converters.text.passes.rotate import hadamard


@dataclass(frozen=True)
class MixInner:
    size: int

    def embedding(self, table: Array) -> Array:
        return table

    def layer(self, layer: Layer) -> Layer:
        weight = layer.down.weight
        mix = hadamard(weight.shape[1], self.size)
        if len(mix) == 1:
            return layer
        mixed = (weight.reshape(-1, len(mix)) @ mix).reshape(weight.shape)
        return replace(layer, inner_mix=mix, down=replace(layer.down, weight=mixed))

    def head(self, head: Head) -> Head:
        return head
