"""``Ops`` in PyTorch, as a module for export. A target's subclass says how it attends.

Values are ``[tokens, channels]``, and heads ``[tokens, heads, head_dim]``.
"""

import torch
from torch import Tensor
from torch.nn import functional

from edgekit.bundle.text import Rope
from edgekit.common.arrays import Array
from edgekit.llm.decoders.arrays import rope_tables
from edgekit_converters.emitters.pytorch.constants import WithConstants
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_zoo.blocks import Activation, Linear, RmsNorm, RotatedGain, apply_blocks


class TorchDecoder(WithConstants):
    add = staticmethod(torch.add)
    multiply = scale = staticmethod(torch.mul)

    def __init__(self, model: StoredDecoder, context: int) -> None:
        super().__init__()
        self.model, self.spec, self.context = model, model.spec, context

    def logits(self, ids: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
        self._step = rows, [self._angles(index, positions) for index in range(len(self.spec.ropes))]
        logits = apply_blocks(self.model.blocks, self, ids)
        del self._step  # An exported module may not keep tensors.
        return logits

    def look_up(self, ids: Tensor, table: Linear) -> Tensor:
        return functional.embedding(ids, self._weight(table.name))

    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        bias = None if linear.bias is None else self.constant((linear.name, "bias"), linear.bias)
        return self.product(linear.name, x, bias)

    def product(self, name: str, inputs: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(inputs, self._weight(name), bias)

    def project(self, x: Tensor, linear: Linear) -> list[Tensor]:
        outputs = self.linear(x, linear)
        return [outputs[:, piece] for piece in linear.pieces]

    def rms_norm(self, x: Tensor, norm: RmsNorm) -> Tensor:
        unit = x * torch.rsqrt(self.mean_square(x) + norm.epsilon)
        return unit if (norm.gain == 1).all() else unit * self.constant(norm.module, norm.gain)

    def mean_square(self, x: Tensor) -> Tensor:
        return (x * x).mean(-1, keepdim=True)

    def activate(self, x: Tensor, activation: Activation) -> Tensor:
        if activation == "gelu_tanh":
            return functional.gelu(x, approximate="tanh")
        return x * torch.sigmoid(x) if activation == "silu" else torch.tanh(x)

    def mix(self, x: Tensor, matrix: Array, width: int) -> Tensor:
        weight = self.constant(matrix.tobytes(), matrix.T)
        return functional.linear(x.reshape(-1, len(matrix)), weight).reshape(-1, width)

    def apply_gain(self, x: Tensor, gain: RotatedGain) -> Tensor:
        return functional.linear(x, self.constant("rotated gain", lambda: gain.matrix))

    def split_heads(self, x: Tensor, heads: int, head_dim: int) -> Tensor:
        return x.reshape(-1, heads, head_dim)

    def rotate(self, heads: Tensor, rope: Rope) -> Tensor:
        return self.turn(heads, len(rope.frequencies), *self._step[1][self.spec.ropes.index(rope)])

    def rope_tables(self, rope: Rope) -> tuple[Array, Array]:
        return rope_tables(rope, self.context)

    def turn(self, heads: Tensor, pairs: int, cos: Tensor, sin: Tensor) -> Tensor:
        first, second = heads[..., :pairs], heads[..., pairs : 2 * pairs]
        rest = [heads[..., 2 * pairs :]] if 2 * pairs < heads.shape[-1] else []
        return torch.cat([first * cos - second * sin, second * cos + first * sin, *rest], -1)

    def select_rows(self, x: Tensor) -> Tensor:
        return functional.embedding(self._step[0], x)

    def _weight(self, name: str) -> Tensor:
        return self.constant(name, lambda: self.model.matrices[name].weight.astype("f4"))

    def _angles(self, index: int, positions: Tensor) -> list[Tensor]:
        """Returns the cosines and the sines of these positions."""
        waves = enumerate(self.rope_tables(self.spec.ropes[index]))
        tables = (self.constant(("rope", index, wave), table) for wave, table in waves)
        return [functional.embedding(positions, t).reshape(-1, 1, t.shape[1]) for t in tables]
