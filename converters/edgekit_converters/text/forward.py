"""The decoder in NumPy. It is the float reference, and what calibration watches.

Hidden states are ``[windows, tokens, hidden]``, and every window starts at position 0.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from edgekit._arrays import Array
from edgekit._progress import track
from edgekit._text.rope import rope_tables
from edgekit_converters.text.float_model import FloatModel, Head, Layer, Linear
from edgekit_zoo.spec import Activation, DecoderSpec

#: Multiplies inputs ``[rows, inputs]`` by a linear's weight, without its bias.
Product = Callable[[Linear, Array], Array]

_QUERIES_AT_ONCE = 128
_TOKENS_AT_ONCE = 16_384


def exact(linear: Linear, inputs: Array) -> Array:
    return np.asarray(inputs @ linear.weight.T)


class Forward:
    def __init__(self, spec: DecoderSpec, context: int) -> None:
        self.spec = spec
        self._ropes = [rope_tables(rope, context) for rope in spec.ropes]

    def embed(self, table: Array, ids: Array) -> Array:
        return np.asarray(table[ids] * np.float32(self.spec.embedding_scale))

    def layer(self, layer: Layer, hidden: Array, product: Product = exact) -> Array:
        qkv = _apply(layer.qkv, self._norm(hidden, layer.attention_norm), product)
        update = _apply(layer.out, self._attend(layer, qkv), product)
        hidden = hidden + self._norm(update, layer.post_attention_norm)
        gate_up = _apply(layer.gate_up, self._norm(hidden, layer.mlp_norm), product)
        inner = _gated(gate_up, self.spec.activation)
        if (mix := layer.inner_mix) is not None:
            inner = (inner.reshape(-1, len(mix)) @ mix).reshape(inner.shape)
        update = _apply(layer.down, inner, product)
        return np.asarray(hidden + self._norm(update, layer.post_mlp_norm))

    def head_inputs(self, head: Head, hidden: Array) -> Array:
        if (rotate := head.gain_basis) is None:
            return self._norm(hidden, head.norm)
        return rotate(self._norm(rotate(hidden), head.norm))

    def logits(self, head: Head, hidden: Array, product: Product = exact) -> Array:
        logits = _apply(head.linear, self.head_inputs(head, hidden), product)
        cap = self.spec.logit_softcap
        return logits if cap is None else np.asarray(cap * np.tanh(logits / cap))

    def _norm(self, values: Array, gain: Array | None) -> Array:
        if gain is None:
            return values
        mean_square = np.einsum("...i,...i", values, values)[..., None] / values.shape[-1]
        return np.asarray(values / np.sqrt(mean_square + self.spec.norm_eps) * gain)

    def entries(self, layer: Layer, hidden: Array) -> list[Array]:
        """The keys and the values that a layer puts into its cache."""
        qkv = _apply(layer.qkv, self._norm(hidden, layer.attention_norm), exact)
        return self._heads(layer, qkv)[1:]

    def _heads(self, layer: Layer, qkv: Array) -> list[Array]:
        """Queries, keys and values, each ``[windows, heads, tokens, head_dim]``."""
        spec, (windows, tokens, _) = self.spec, qkv.shape
        heads = qkv.reshape(windows, tokens, -1, spec.head_dim).transpose(0, 2, 1, 3)
        queries, keys, values = np.split(heads, [spec.heads, spec.heads + spec.kv_heads], axis=1)
        cos, sin = (table[:tokens] for table in self._ropes[layer.spec.rope])
        queries = _turn(self._norm(queries, layer.q_norm), cos, sin) * spec.attention_scale
        return [queries, _turn(self._norm(keys, layer.k_norm), cos, sin), values]

    def _attend(self, layer: Layer, qkv: Array) -> Array:
        spec, (windows, tokens, _) = self.spec, qkv.shape
        queries, keys, values = self._heads(layer, qkv)
        queries = queries.reshape(windows, spec.kv_heads, -1, tokens, spec.head_dim)
        keys = keys[:, :, None].swapaxes(-1, -2)
        mixed = np.empty_like(queries)
        for start in range(0, tokens, _QUERIES_AT_ONCE):
            end = min(start + _QUERIES_AT_ONCE, tokens)
            distance = np.arange(start, end)[:, None] - np.arange(end)
            seen = (distance >= 0) & (distance < (layer.spec.window or tokens))
            scores = queries[..., start:end, :] @ keys[..., :end]
            scores += np.where(seen, np.float32(0), np.float32(-np.inf))
            scores -= scores.max(axis=-1, keepdims=True)
            np.exp(scores, out=scores)
            total = scores.sum(axis=-1, keepdims=True)
            mixed[..., start:end, :] = scores @ values[:, :, None, :end] / total
        return np.asarray(mixed.transpose(0, 3, 1, 2, 4).reshape(windows, tokens, -1))


def _apply(linear: Linear, inputs: Array, product: Product) -> Array:
    outputs = product(linear, inputs.reshape(-1, inputs.shape[-1]))
    if linear.bias is not None:
        outputs += linear.bias
    return outputs.reshape(*inputs.shape[:-1], -1)


def _turn(heads: Array, cos: Array, sin: Array) -> Array:
    pairs = cos.shape[1]
    first, second, rest = np.split(heads, [pairs, 2 * pairs], axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)


def _gated(gate_up: Array, activation: Activation) -> Array:
    gate, up = np.split(gate_up, 2, axis=-1)
    # Both activations are gate * (1 + tanh(u)) / 2, which cannot overflow.
    u = gate * 0.5 if activation == "silu" else gate * (0.7978845608 + 0.0356774081 * gate * gate)
    np.tanh(u, out=u)
    u += 1
    u *= gate
    u *= up
    u *= 0.5
    return np.asarray(u)


def final_states(model: FloatModel, windows: Sequence[Array], context: int) -> Iterator[Array]:
    """What each window gives the head, with one layer's weights in memory at a time."""
    forward = Forward(model.spec, context)
    group = max(1, _TOKENS_AT_ONCE // max(map(len, windows)))
    for start in range(0, len(windows), group):
        table = model.embedding().weight
        states = [forward.embed(table, window[None]) for window in windows[start : start + group]]
        del table
        for index in track(range(len(model.spec.layers)), "Running the float model"):
            layer = model.layer(index)
            states = [forward.layer(layer, hidden) for hidden in states]
        yield from states


def logits_from(model: FloatModel, states: Iterable[Array]) -> Iterator[Array]:
    forward, head = Forward(model.spec, 1), None
    for hidden in states:
        head = head or model.head()
        yield forward.logits(head, hidden)[0]


def float_logits(model: FloatModel, windows: Sequence[Array], context: int) -> Iterator[Array]:
    """Each window's logits ``[tokens, vocab]``."""
    return logits_from(model, final_states(model, windows, context))
