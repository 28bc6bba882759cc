"""A picture encoder's float32 weights, and its NumPy reference."""

from dataclasses import dataclass

import numpy as np

from edgekit._arrays import Array
from edgekit_converters.text.float_model import FloatModel, Linear
from edgekit_converters.text.forward import Product, exact
from edgekit_zoo.spec import CONNECTOR, PATCHES, POSITIONS, EncoderSpec


@dataclass(frozen=True)
class Encoder:
    model: FloatModel
    spec: EncoderSpec

    def patches(self) -> Linear:
        """Its bias is ``[patches, hidden]``, as it holds the position embeddings too."""
        read = self.model.weights.read
        weight = read(f"{PATCHES}.weight").reshape(self.spec.hidden_size, -1)
        return Linear("encoder.patches", weight, read(f"{PATCHES}.bias") + read(POSITIONS))

    def linears(self, layer: int) -> dict[str, Linear]:
        return {
            role: self.model.linear(f"encoder.{layer}.{role}", spec)
            for role, spec in self.spec.linears(layer).items()
        }

    def norm(self, index: int) -> tuple[Array, Array]:
        name, read = self.spec.norms()[index], self.model.weights.read
        return read(f"{name}.weight"), read(f"{name}.bias")

    def connector(self) -> Linear:
        """Its outputs are embeddings, so the decoder's passes apply to them."""
        columns = np.ascontiguousarray(self.model.weights.read(CONNECTOR).T)
        for rewrite in self.model.passes:
            columns = rewrite.embedding(columns)
        return Linear("connector", columns.T)

    def encode(self, tile: Array, product: Product = exact) -> Array:
        """From ``[1, 3, side, side]`` to ``[tokens, the decoder's hidden]``."""
        spec = self.spec
        side, patch, shuffle = spec.side, spec.patch_size, spec.shuffle
        cells = tile[0, :, : side * patch, : side * patch].reshape(3, side, patch, side, patch)
        hidden = _apply(self.patches(), cells.transpose(1, 3, 0, 2, 4).reshape(side * side, -1))
        for layer in range(spec.layers):
            linears = self.linears(layer)
            qkv = _apply(linears["qkv"], self._normed(hidden, 2 * layer), product)
            hidden = hidden + _apply(linears["out"], self._attend(qkv), product)
            up = _apply(linears["up"], self._normed(hidden, 2 * layer + 1), product)
            inner = up * (1 + np.tanh(up * (0.7978845608 + 0.0356774081 * up * up))) / 2
            hidden = hidden + _apply(linears["down"], inner, product)
        across = side // shuffle
        squares = self._normed(hidden, -1).reshape(across, shuffle, across, -1).swapaxes(1, 2)
        return _apply(self.connector(), squares.reshape(across * across, -1))

    def _normed(self, hidden: Array, index: int) -> Array:
        gain, bias = self.norm(index)
        centred = hidden - hidden.mean(axis=1, keepdims=True)
        spread = np.sqrt(centred.var(axis=1, keepdims=True) + self.spec.norm_eps)
        return np.asarray(centred / spread * gain + bias)

    def _attend(self, qkv: Array) -> Array:
        heads = qkv.reshape(len(qkv), 3, self.spec.heads, -1).transpose(2, 1, 0, 3)
        mixed = []
        for queries, keys, values in np.ascontiguousarray(heads):
            scores = queries * queries.shape[1] ** -0.5 @ keys.T
            np.exp(scores - scores.max(axis=1, keepdims=True), out=scores)
            mixed.append(scores @ values / scores.sum(axis=1, keepdims=True))
        return np.concatenate(mixed, axis=1)


def _apply(linear: Linear, inputs: Array, product: Product = exact) -> Array:
    return np.asarray(product(linear, inputs) + (0 if linear.bias is None else linear.bias))
