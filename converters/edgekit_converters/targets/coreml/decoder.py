"""A decoder as a Core ML program in float16, with its KV cache as state.

Activations are ``[tokens, channels]``, and heads ``[tokens, heads, head_dim]``. It runs in a
contained process.
"""

from functools import cache
from pathlib import Path
from typing import Any

import coremltools
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, types

from edgekit._arrays import Array
from edgekit._progress import track
from edgekit._text.rope import rope_tables
from edgekit_converters.recipe import Settings
from edgekit_converters.targets.coreml import package
from edgekit_converters.text.float_model import Layer, Linear
from edgekit_converters.text.stored_model import StoredModel

_half = np.float16
_ZERO = np.zeros(1, np.int32)
_HIDDEN = _half(-3e4)


def _part(x: Any, axis: int, start: Any, end: Any) -> Any:
    """The ends may be known only at run time, as tensors of one element."""

    def bounds(value: Any) -> Any:
        if isinstance(value, int):
            return [value * (n == axis) for n in range(x.rank)]
        return mb.concat(values=[value if n == axis else _ZERO for n in range(x.rank)], axis=0)

    whole = [n != axis for n in range(x.rank)]
    return mb.slice_by_index(x=x, begin=bounds(start), end=bounds(end), end_mask=whole)


class _Program:
    def __init__(self, model: StoredModel, context: int, inputs: dict[str, Any]) -> None:
        self._model, self._spec, self._inputs = model, model.spec, inputs
        self._weight = cache(lambda name: package.weight(model.matrices[name], _half))
        self._end = mb.shape(x=inputs["slots"])
        self._start = mb.sub(x=self._end, y=mb.shape(x=inputs["token_ids"]))
        self._positions = _part(inputs["slots"], 0, self._start, self._end)
        self._masks = {w: self._mask(w) for w in dict.fromkeys(x.window for x in model.spec.layers)}
        self._ropes = [
            [mb.gather(x=t[:, None].astype(_half), indices=self._positions) for t in tables]
            for tables in (rope_tables(rope, context) for rope in model.spec.ropes)
        ]

    def logits(self) -> Any:
        model, spec = self._model, self._spec
        hidden = mb.gather(x=self._weight(model.embedding.name), indices=self._inputs["token_ids"])
        hidden = mb.mul(x=hidden, y=_half(spec.embedding_scale))
        for index in track(range(len(model.layers)), "Writing the program"):
            hidden = self._layer(index, model.layers[index], hidden)
        hidden = mb.gather(x=hidden, indices=self._inputs["logit_rows"])
        if (mix := model.head_mix()) is None:
            hidden = self._norm(hidden, model.head.norm)
        else:
            hidden = mb.linear(x=self._unit(hidden), weight=mix.astype(_half))
        logits = self._linear(model.head.linear, hidden)
        if cap := spec.logit_softcap:
            logits = mb.mul(x=mb.tanh(x=mb.mul(x=logits, y=_half(1 / cap))), y=_half(cap))
        return mb.cast(x=logits, dtype="fp32", name="output_0")

    def _mask(self, window: int | None) -> Any:
        """With a copy of the rows for each query head that shares a key head."""
        distance = mb.sub(x=mb.expand_dims(x=self._positions, axes=[1]), y=self._inputs["slots"])
        hidden = mb.less(x=distance, y=0)
        if window:
            hidden = mb.logical_or(x=hidden, y=mb.greater_equal(x=distance, y=window))
        bias = mb.mul(x=mb.cast(x=hidden, dtype="fp16"), y=_HIDDEN)
        return mb.tile(x=bias, reps=[self._spec.heads // self._spec.kv_heads, 1])

    def _layer(self, index: int, layer: Layer, hidden: Any) -> Any:
        spec = self._spec
        qkv = self._linear(layer.qkv, self._norm(hidden, layer.attention_norm))
        update = self._linear(layer.out, self._attend(index, layer, qkv))
        hidden = mb.add(x=hidden, y=self._norm(update, layer.post_attention_norm))
        gate_up = self._linear(layer.gate_up, self._norm(hidden, layer.mlp_norm))
        gate, up = mb.split(x=gate_up, num_splits=2, axis=1)
        silu = spec.activation == "silu"
        inner = mb.mul(
            x=mb.silu(x=gate) if silu else mb.gelu(x=gate, mode="TANH_APPROXIMATION"), y=up
        )
        if (mix := layer.inner_mix) is not None:
            runs = mb.matmul(x=mb.reshape(x=inner, shape=[-1, len(mix)]), y=mix.astype(_half))
            inner = mb.reshape(x=runs, shape=[-1, layer.spec.down.inputs])
        return mb.add(x=hidden, y=self._norm(self._linear(layer.down, inner), layer.post_mlp_norm))

    def _attend(self, index: int, layer: Layer, qkv: Any) -> Any:
        spec, rope = self._spec, self._ropes[layer.spec.rope]
        counts = [spec.heads, spec.kv_heads, spec.kv_heads]
        heads = mb.reshape(x=qkv, shape=[-1, sum(counts), spec.head_dim])
        queries, keys, values = mb.split(x=heads, split_sizes=counts, axis=1)
        queries = _turn(self._norm(queries, layer.q_norm), *rope)
        keys = _turn(self._norm(keys, layer.k_norm), *rope)
        # The attention operator has its own scale.
        queries = mb.mul(x=queries, y=_half(spec.attention_scale * spec.head_dim**0.5))
        grouped = mb.transpose(x=queries, perm=[1, 0, 2])
        mixed = mb.scaled_dot_product_attention(
            query=mb.reshape(x=grouped, shape=[1, spec.kv_heads, -1, spec.head_dim]),
            key=self._cached(f"keys_{index}", keys),
            value=self._cached(f"values_{index}", values),
            attn_mask=self._masks[layer.spec.window],
        )
        by_head = mb.reshape(x=mixed, shape=[spec.heads, -1, spec.head_dim])
        by_token = mb.transpose(x=by_head, perm=[1, 0, 2])
        return mb.reshape(x=by_token, shape=[-1, spec.heads * spec.head_dim])

    def _cached(self, name: str, entries: Any) -> Any:
        """Writes the new entries into the state, and gives all that are in use."""
        state = self._inputs[name]
        begin, end = (
            mb.concat(values=[_ZERO, _ZERO, n, _ZERO], axis=0) for n in (self._start, self._end)
        )
        updated = mb.slice_update(
            x=mb.read_state(input=state),
            update=mb.expand_dims(x=mb.transpose(x=entries, perm=[1, 0, 2]), axes=[0]),
            begin=begin,
            end=end,
            end_mask=[True, True, False, True],
        )
        return _part(mb.coreml_update_state(state=state, value=updated), 2, 0, self._end)

    def _linear(self, linear: Linear, x: Any) -> Any:
        bias = None if linear.bias is None else linear.bias.astype(_half)
        return mb.linear(x=x, weight=self._weight(linear.name), bias=bias)

    def _unit(self, x: Any) -> Any:
        """It first divides by the largest value, as a square would overflow float16."""
        floor = _half(self._spec.norm_eps**0.5)
        largest = mb.maximum(x=mb.reduce_max(x=mb.abs(x=x), axes=[-1], keep_dims=True), y=floor)
        x, epsilon = mb.real_div(x=x, y=largest), mb.square(x=mb.real_div(x=floor, y=largest))
        mean_square = mb.reduce_mean(x=mb.square(x=x), axes=[-1], keep_dims=True)
        return mb.real_div(x=x, y=mb.sqrt(x=mb.add(x=mean_square, y=epsilon)))

    def _norm(self, x: Any, gain: Array | None) -> Any:
        if gain is None:
            return x
        return self._unit(x) if (gain == 1).all() else mb.mul(x=self._unit(x), y=gain.astype(_half))


def _turn(heads: Any, cos: Any, sin: Any) -> Any:
    pairs = cos.shape[-1]
    sizes = [size for size in (pairs, pairs, heads.shape[-1] - 2 * pairs) if size]
    first, second, *rest = mb.split(x=heads, split_sizes=sizes, axis=2)
    turned = [
        mb.sub(x=mb.mul(x=first, y=cos), y=mb.mul(x=second, y=sin)),
        mb.add(x=mb.mul(x=second, y=cos), y=mb.mul(x=first, y=sin)),
    ]
    return mb.concat(values=[*turned, *rest], axis=2)


def build(path: Path, model: StoredModel, settings: Settings) -> dict[str, Any]:
    spec = model.spec
    longest = {"token_ids": settings.chunk, "slots": settings.context, "logit_rows": settings.chunk}
    sizes = {name: coremltools.RangeDim(1, most) for name, most in longest.items()}
    specs = {name: mb.placeholder((size.symbol,), types.int32) for name, size in sizes.items()}
    shape = 1, spec.kv_heads, settings.context, spec.head_dim
    for name in (f"{role}_{n}" for n in range(len(spec.layers)) for role in ("keys", "values")):
        specs[name] = mb.state_tensor_placeholder(shape, types.fp16)
    with Function(specs, opset_version=package.OPSET) as function:
        function.set_outputs([_Program(model, settings.context, function.inputs).logits()])
    inputs = [coremltools.TensorType(name, (size,), np.int32) for name, size in sizes.items()]
    return package.save(function, path, inputs=inputs)
