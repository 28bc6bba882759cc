"""Rotate the residual stream and the value heads, so that no channel stands out.

RMS normalisation commutes with an orthogonal change of basis, once its gain has moved into the
next matrix. In a basis where every axis mixes all the old ones equally, an outlier is spread
over all channels, and integer steps can be finer. The change folds into the weights.
"""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from edgekit.common.arrays import Array
from edgekit_converters.models.formats import hadamard
from edgekit_zoo.blocks import Block, Branch, GatedAttention, GatedMlp, NormedLinear, Router
from edgekit_zoo.blocks.attention import Attention
from edgekit_zoo.blocks.linear import Linear
from edgekit_zoo.blocks.residual import Residual
from edgekit_zoo.blocks.siglip import Connector
from edgekit_zoo.blocks.vocabulary import Embedding, Head, RotatedGain, Rotation
from edgekit_zoo.language_model import LanguageModel

_LARGEST_HADAMARD = 64
_Reader = TypeVar("_Reader", Linear, Router)


def flat_rotation(size: int) -> Rotation:
    """Makes a rotation from a Hadamard matrix for the power of two in ``size``, and a Hartley
    matrix for the rest.
    """
    twos = hadamard(size, _LARGEST_HADAMARD)
    rest = size // len(twos)
    angles = 2 * np.pi * np.outer(np.arange(rest), np.arange(rest)) / rest
    hartley = (np.cos(angles) + np.sin(angles)) / np.sqrt(rest)
    return Rotation(hartley.astype(np.float32), twos)


class Rotate:
    def __init__(self, spec: LanguageModel) -> None:
        self._tied, self._stream = spec.tied, flat_rotation(spec.hidden_size)
        # Without random signs, what all channels have in common would land on one axis.
        signs = np.random.RandomState(0).choice([-1, 1], spec.hidden_size)  # A frozen generator.
        self._signs = signs.astype(np.float32)

    def __repr__(self) -> str:
        return "Rotate()"

    @staticmethod
    def applies_to(spec: LanguageModel) -> bool:
        """Says whether the model can be rotated.

        A norm after a branch has a gain with no matrix to move into. One inside a branch would
        apply its gain to turned values.
        """
        has_post_norms = any(block.post_norm for block in spec.find(Residual))
        return not has_post_norms and not any(spec.find(NormedLinear))

    def __call__(self, block: Block) -> Block:
        if isinstance(block, Connector):
            return block.rewritten(Linear, self._writer)
        if isinstance(block, Embedding):
            return block.rewritten(Linear, self._reader)
        if not isinstance(block, Head):
            block = block.rewritten(Attention, _reading_turned_values)
            return block.rewritten(Residual, self._residual).rewritten(Attention, _turning_values)
        norm, gain = block.norm.without_gain(), block.norm.gain
        if not self._tied:
            return replace(block, norm=norm, linear=self._reader(block.linear, gain))
        # The matrix must stay equal to the embedding, so the gain cannot move into it.
        apart = RotatedGain(self._stream, gain)
        return replace(block, norm=norm, linear=self._reader(block.linear), rotated_gain=apart)

    def _residual(self, block: Residual) -> Residual:
        def rotated(branch: Branch) -> Branch:
            reader = self._reader(branch.reader, block.norm.gain)
            return replace(branch, reader=reader, writer=self._writer(branch.writer))

        block = block.rewritten(Router, lambda router: self._reader(router, block.norm.gain))
        return replace(block.rewritten(Branch, rotated), norm=block.norm.without_gain())

    def _reader(self, linear: _Reader, gain: Array | float = 1) -> _Reader:
        return replace(linear, weight=self._stream(linear.weight * (gain * self._signs)))

    def _writer(self, linear: Linear) -> Linear:
        columns = linear.weight.reshape(linear.experts, -1, linear.inputs).swapaxes(1, 2)
        turned = self._stream(np.ascontiguousarray(columns) * self._signs).swapaxes(1, 2)
        weight = turned.reshape(linear.weight.shape)
        bias = None if linear.bias is None else self._stream(linear.bias * self._signs)
        return replace(linear, weight=np.ascontiguousarray(weight), bias=bias)


def _turning_values(attention: Attention) -> Attention:
    if isinstance(attention, GatedAttention):  # Each channel of a value has its own gate.
        return attention
    qkv, turn = attention.reader, flat_rotation(attention.head_dim)
    first = qkv.pieces[-1].start
    weight = np.concatenate([qkv.weight[:first], turn(qkv.weight[first:].T.copy()).T])
    bias = None if qkv.bias is None else np.concatenate([qkv.bias[:first], turn(qkv.bias[first:])])
    return replace(attention, reader=replace(qkv, weight=weight, bias=bias))


def _reading_turned_values(attention: Attention) -> Attention:
    if isinstance(attention, GatedAttention):
        return attention
    weight = flat_rotation(attention.head_dim)(attention.writer.weight)
    return replace(attention, writer=replace(attention.writer, weight=weight))


@dataclass(frozen=True)
class MixInner:
    size: int

    def __call__(self, block: Block) -> Block:
        return block.rewritten(GatedMlp, self._mixed)

    def _mixed(self, mlp: GatedMlp) -> GatedMlp:
        weight, mix = mlp.writer.weight, hadamard(mlp.writer.inputs, self.size)
        if len(mix) == 1 or isinstance(mlp.writer, NormedLinear):
            return mlp
        mixed = (weight.reshape(-1, len(mix)) @ mix).reshape(weight.shape)
        return replace(mlp, inner_mix=mix, writer=replace(mlp.writer, weight=mixed))
