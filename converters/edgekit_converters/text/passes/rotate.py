"""Rotate the residual stream and the value heads, so that no channel stands out.

RMS normalisation commutes with an orthogonal change of basis, once its gain has moved into the
next matrix. In a basis where every axis mixes all the old ones equally, an outlier is spread
over all channels, and integer steps can be finer. The change folds into the weights.
"""

import math
from dataclasses import replace

import numpy as np

from edgekit._arrays import Array
from edgekit_converters.text.float_model import Head, Layer, Linear, Rotation
from edgekit_zoo.spec import DecoderSpec

_LARGEST_HADAMARD = 64


def hadamard(channels: int, largest: int) -> Array:
    """The largest orthogonal Hadamard matrix whose size divides both numbers."""
    matrix: Array = np.ones((1, 1))
    while len(matrix) < math.gcd(channels, largest):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]]) / np.sqrt(2)
    return matrix.astype(np.float32)


def flat_rotation(size: int) -> Rotation:
    """Hadamard for the power of two in ``size``, and Hartley for the rest."""
    twos = hadamard(size, _LARGEST_HADAMARD)
    rest = size // len(twos)
    angles = 2 * np.pi * np.outer(np.arange(rest), np.arange(rest)) / rest
    hartley = (np.cos(angles) + np.sin(angles)) / np.sqrt(rest)
    return Rotation(hartley.astype(np.float32), twos)


class Rotate:
    def __init__(self, spec: DecoderSpec) -> None:
        self._spec = spec
        self._stream = flat_rotation(spec.hidden_size)
        self._values = flat_rotation(spec.head_dim)
        # Without random signs, what all channels have in common would land on one axis.
        signs = np.random.RandomState(0).choice([-1, 1], spec.hidden_size)  # A frozen generator.
        self._signs = signs.astype(np.float32)

    def __repr__(self) -> str:
        return "Rotate()"

    @staticmethod
    def applies_to(spec: DecoderSpec) -> bool:
        """A norm after a block has a gain with no matrix to move into."""
        return not any(layer.post_attention_norm or layer.post_mlp_norm for layer in spec.layers)

    def embedding(self, table: Array) -> Array:
        return self._stream(table * self._signs)

    def layer(self, layer: Layer) -> Layer:
        ones = np.ones_like(layer.attention_norm)
        out = replace(layer.out, weight=self._values(layer.out.weight))
        return replace(
            layer,
            attention_norm=ones,
            qkv=self._turn_values(self._reader(layer.qkv, layer.attention_norm)),
            out=self._writer(out),
            mlp_norm=ones,
            gate_up=self._reader(layer.gate_up, layer.mlp_norm),
            down=self._writer(layer.down),
        )

    def head(self, head: Head) -> Head:
        if not self._spec.tied:
            return Head(np.ones_like(head.norm), self._reader(head.linear, head.norm))
        # The matrix must stay equal to the embedding, so the gain cannot move into it.
        shared = replace(head.linear, weight=self.embedding(head.linear.weight))
        return Head(head.norm, shared, gain_basis=self._stream)

    def _reader(self, linear: Linear, gain: Array) -> Linear:
        return replace(linear, weight=self._stream(linear.weight * (gain * self._signs)))

    def _writer(self, linear: Linear) -> Linear:
        weight = np.ascontiguousarray(self.embedding(np.ascontiguousarray(linear.weight.T)).T)
        bias = None if linear.bias is None else self.embedding(linear.bias)
        return Linear(linear.name, weight, bias)

    def _turn_values(self, qkv: Linear) -> Linear:
        first = (self._spec.heads + self._spec.kv_heads) * self._spec.head_dim
        weight = np.concatenate([qkv.weight[:first], self._values(qkv.weight[first:].T.copy()).T])
        if (bias := qkv.bias) is not None:
            bias = np.concatenate([bias[:first], self._values(bias[first:])])
        return Linear(qkv.name, weight, bias)
