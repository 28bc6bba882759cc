"""Any decoder as a module. A target says how it multiplies, looks up and attends."""

from abc import abstractmethod
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from edgekit._arrays import Array
from edgekit._bundle.manifest import Rope
from edgekit._text.rope import rope_tables
from edgekit_converters.pytorch.constants import WithConstants
from edgekit_converters.text.float_model import Layer, Linear
from edgekit_converters.text.stored_model import StoredModel


class TorchDecoder(WithConstants):
    """Activations are ``[tokens, channels]``, and heads ``[tokens, heads, head_dim]``."""

    def __init__(self, model: StoredModel, context: int) -> None:
        super().__init__()
        self.model, self.spec, self.context = model, model.spec, context

    def weight(self, name: str) -> Tensor:
        return self.constant(name, lambda: self.model.matrices[name].weight.astype("f4"))

    def product(self, name: str, inputs: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(inputs, self.weight(name), bias)

    def look_up(self, name: str, ids: Tensor) -> Tensor:
        return functional.embedding(ids, self.weight(name))

    @abstractmethod
    def attend(self, index: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """These tokens, after those in the cache."""

    def logits(self, ids: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
        model, spec = self.model, self.spec
        hidden = self.look_up(model.embedding.name, ids)
        if spec.embedding_scale != 1:
            hidden = hidden * spec.embedding_scale
        ropes = [self._rope(index, positions) for index in range(len(spec.ropes))]
        for index, layer in enumerate(model.layers):
            hidden = self._layer(index, layer, hidden, *ropes[layer.spec.rope])
        if model.head.gain_basis is None:
            hidden = self._norm(hidden, "head", model.head.norm)
        else:
            mix = self.constant("head mix", model.head_mix)
            hidden = functional.linear(self._unit(hidden), mix)
        # Nothing after this knows the number of rows, so that a runtime can change it.
        logits = self._linear(model.head.linear, functional.embedding(rows, hidden))
        cap = spec.logit_softcap
        return logits if cap is None else torch.tanh(logits * (1 / cap)) * cap

    def rope_tables(self, rope: Rope) -> tuple[Array, Array]:
        return rope_tables(rope, self.context)

    def turn(self, heads: Tensor, cos: Tensor, sin: Tensor, rope: Rope) -> Tensor:
        pairs = len(rope.frequencies)
        first, second = heads[..., :pairs], heads[..., pairs : 2 * pairs]
        rest = [heads[..., 2 * pairs :]] if 2 * pairs < heads.shape[-1] else []
        return torch.cat([first * cos - second * sin, second * cos + first * sin, *rest], -1)

    def pieces(self, linear: Linear, inputs: Tensor, ends: list[int]) -> list[Tensor]:
        """The outputs of a fused matrix, cut at ``ends``."""
        whole = self._linear(linear, inputs)
        return [whole[:, start:end] for start, end in pairwise([0, *ends])]

    def _rope(self, index: int, positions: Tensor) -> list[Tensor]:
        def table(wave: int) -> Array:
            return self.rope_tables(self.spec.ropes[index])[wave]

        tables = (self.constant(("rope", index, wave), partial(table, wave)) for wave in (0, 1))
        return [functional.embedding(positions, t).reshape(-1, 1, t.shape[1]) for t in tables]

    def _layer(self, index: int, layer: Layer, hidden: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        spec = self.spec

        def norm(values: Tensor, role: str) -> Tensor:
            return self._norm(values, (index, role), getattr(layer, role))

        ends = [(spec.heads + n * spec.kv_heads) * spec.head_dim for n in range(3)]
        queries, keys, values = (
            piece.reshape(-1, piece.shape[1] // spec.head_dim, spec.head_dim)
            for piece in self.pieces(layer.qkv, norm(hidden, "attention_norm"), ends)
        )
        rope = spec.ropes[layer.spec.rope]
        queries = self.turn(norm(queries, "q_norm"), cos, sin, rope)
        mixed = self.attend(index, queries, self.turn(norm(keys, "k_norm"), cos, sin, rope), values)
        update = self._linear(layer.out, mixed.reshape(-1, spec.heads * spec.head_dim))
        hidden = hidden + norm(update, "post_attention_norm")

        width = layer.spec.down.inputs
        gate, up = self.pieces(layer.gate_up, norm(hidden, "mlp_norm"), [width, 2 * width])
        if spec.activation == "silu":
            inner = gate * torch.sigmoid(gate) * up
        else:
            inner = functional.gelu(gate, approximate="tanh") * up
        if (mix := layer.inner_mix) is not None:
            runs = functional.linear(inner.reshape(-1, len(mix)), self.constant("inner mix", mix.T))
            inner = runs.reshape(-1, width)
        return hidden + norm(self._linear(layer.down, inner), "post_mlp_norm")

    def _linear(self, linear: Linear, inputs: Tensor) -> Tensor:
        bias = None if linear.bias is None else self.constant((linear.name, "bias"), linear.bias)
        return self.product(linear.name, inputs, bias)

    def mean_square(self, values: Tensor) -> Tensor:
        return (values * values).mean(-1, keepdim=True)

    def _unit(self, values: Tensor) -> Tensor:
        return values * torch.rsqrt(self.mean_square(values) + self.spec.norm_eps)

    def _norm(self, values: Tensor, key: object, gain: Array | None) -> Tensor:
        if gain is None:
            return values
        unit = self._unit(values)
        return unit if (gain == 1).all() else unit * self.constant((key, "gain"), gain)
