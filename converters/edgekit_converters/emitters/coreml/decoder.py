"""``Ops`` as a Core ML program in float16, with the KV cache as its state.

Values are ``[tokens, channels]``, and heads ``[tokens, heads, head_dim]``. It runs in a
contained process.
"""

from functools import cache
from pathlib import Path
from typing import Any

import coremltools
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, types

from edgekit.blocks import Activation, Attention, Linear, RmsNorm, RotatedGain, apply_blocks
from edgekit.bundle.manifest import Rope
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.llm.decoders.arrays import rope_tables
from edgekit_converters.emitters.coreml import package
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_converters.recipe import DecoderSettings

_half = np.float16
_ZERO = np.zeros(1, np.int32)
_HIDDEN = _half(-3e4)


def _part(x: Any, axis: int, start: Any, end: Any) -> Any:
    """Slices along one axis. The ends may be known only at run time, as tensors of one element."""

    def bounds(value: Any) -> Any:
        if isinstance(value, int):
            return [value if n == axis else 0 for n in range(x.rank)]
        return mb.concat(values=[value if n == axis else _ZERO for n in range(x.rank)], axis=0)

    whole = [n != axis for n in range(x.rank)]
    return mb.slice_by_index(x=x, begin=bounds(start), end=bounds(end), end_mask=whole)


class CoreMlOps:
    def __init__(self, model: StoredDecoder, context: int, inputs: dict[str, Any]) -> None:
        self._spec, self._inputs = model.spec, inputs
        self._weight = cache(lambda name: package.weight(model.matrices[name], _half))
        self._end = mb.shape(x=inputs["slots"])
        self._start = mb.sub(x=self._end, y=mb.shape(x=inputs["token_ids"]))
        self._positions = _part(inputs["slots"], 0, self._start, self._end)
        self._mask = cache(self._new_mask)
        self._angles = [
            [mb.gather(x=t[:, None].astype(_half), indices=self._positions) for t in tables]
            for tables in (rope_tables(rope, context) for rope in model.spec.ropes)
        ]

    def look_up(self, ids: Any, table: Linear) -> Any:
        return mb.gather(x=self._weight(table.name), indices=ids)

    def linear(self, x: Any, linear: Linear) -> Any:
        bias = None if linear.bias is None else linear.bias.astype(_half)
        return mb.linear(x=x, weight=self._weight(linear.name), bias=bias)

    def project(self, x: Any, linear: Linear) -> Any:
        return mb.split(x=self.linear(x, linear), split_sizes=list(linear.widths), axis=1)

    def rms_norm(self, x: Any, norm: RmsNorm) -> Any:
        """It first divides by the largest value, as a square would overflow float16."""
        floor = _half(norm.epsilon**0.5)
        largest = mb.maximum(x=mb.reduce_max(x=mb.abs(x=x), axes=[-1], keep_dims=True), y=floor)
        x, epsilon = mb.real_div(x=x, y=largest), mb.square(x=mb.real_div(x=floor, y=largest))
        mean_square = mb.reduce_mean(x=mb.square(x=x), axes=[-1], keep_dims=True)
        unit = mb.real_div(x=x, y=mb.sqrt(x=mb.add(x=mean_square, y=epsilon)))
        return unit if (norm.gain == 1).all() else mb.mul(x=unit, y=norm.gain.astype(_half))

    def add(self, residual: Any, update: Any) -> Any:
        return mb.add(x=residual, y=update)

    def multiply(self, x: Any, y: Any) -> Any:
        return mb.mul(x=x, y=y)

    def scale(self, x: Any, factor: float) -> Any:
        return mb.mul(x=x, y=_half(factor))

    def activate(self, x: Any, activation: Activation) -> Any:
        if activation == "gelu_tanh":
            return mb.gelu(x=x, mode="TANH_APPROXIMATION")
        return mb.silu(x=x) if activation == "silu" else mb.tanh(x=x)

    def mix(self, x: Any, matrix: Array, width: int) -> Any:
        runs = mb.matmul(x=mb.reshape(x=x, shape=[-1, len(matrix)]), y=matrix.astype(_half))
        return mb.reshape(x=runs, shape=[-1, width])

    def apply_gain(self, x: Any, gain: RotatedGain) -> Any:
        return mb.linear(x=x, weight=gain.matrix.astype(_half))

    def split_heads(self, x: Any, heads: int, head_dim: int) -> Any:
        return mb.reshape(x=x, shape=[-1, heads, head_dim])

    def rotate(self, heads: Any, rope: Rope) -> Any:
        (cos, sin), pairs = self._angles[self._spec.ropes.index(rope)], len(rope.frequencies)
        sizes = [size for size in (pairs, pairs, heads.shape[-1] - 2 * pairs) if size]
        first, second, *rest = mb.split(x=heads, split_sizes=sizes, axis=2)
        halves = [
            mb.sub(x=mb.mul(x=first, y=cos), y=mb.mul(x=second, y=sin)),
            mb.add(x=mb.mul(x=second, y=cos), y=mb.mul(x=first, y=sin)),
        ]
        return mb.concat(values=[*halves, *rest], axis=2)

    def attend(self, queries: Any, keys: Any, values: Any, attention: Attention) -> Any:
        index = self._spec.cache_index(attention)
        heads = attention.heads
        head_dim = attention.head_dim
        # Core ML's operator divides by the root of the head's size itself.
        queries = self.scale(queries, attention.scale * head_dim**0.5)
        grouped = mb.transpose(x=queries, perm=[1, 0, 2])
        mixed = mb.scaled_dot_product_attention(
            query=mb.reshape(x=grouped, shape=[1, attention.kv_heads, -1, head_dim]),
            key=self._cached(f"keys_{index}", keys),
            value=self._cached(f"values_{index}", values),
            attn_mask=self._mask(attention.window, heads // attention.kv_heads),
        )
        by_token = mb.transpose(x=mb.reshape(x=mixed, shape=[heads, -1, head_dim]), perm=[1, 0, 2])
        return mb.reshape(x=by_token, shape=[-1, heads * head_dim])

    def select_rows(self, x: Any) -> Any:
        return mb.gather(x=x, indices=self._inputs["logit_rows"])

    def _new_mask(self, window: int | None, group: int) -> Any:
        """It has a copy of its rows for each of the query heads that share a head of keys."""
        distance = mb.sub(x=mb.expand_dims(x=self._positions, axes=[1]), y=self._inputs["slots"])
        hidden = mb.less(x=distance, y=0)
        if window:
            hidden = mb.logical_or(x=hidden, y=mb.greater_equal(x=distance, y=window))
        bias = mb.mul(x=mb.cast(x=hidden, dtype="fp16"), y=_HIDDEN)
        return mb.tile(x=bias, reps=[group, 1])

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


def build(path: Path, model: StoredDecoder, settings: DecoderSettings) -> dict[str, Any]:
    longest = {"token_ids": settings.chunk, "slots": settings.context, "logit_rows": settings.chunk}
    sizes = {name: coremltools.RangeDim(1, most) for name, most in longest.items()}
    specs = {name: mb.placeholder((size.symbol,), types.int32) for name, size in sizes.items()}
    for index, attention in enumerate(model.spec.attentions):
        shape = 1, attention.kv_heads, settings.context, attention.head_dim
        for role in ("keys", "values"):
            specs[f"{role}_{index}"] = mb.state_tensor_placeholder(shape, types.fp16)
    with Function(specs, opset_version=package.OPSET) as function:
        ops = CoreMlOps(model, settings.context, function.inputs)
        blocks = track(model.blocks, "Writing the program")
        logits = apply_blocks(blocks, ops, function.inputs["token_ids"])
        function.set_outputs([mb.cast(x=logits, dtype="fp32", name="output_0")])
    inputs = [coremltools.TensorType(name, (size,), np.int32) for name, size in sizes.items()]
    return package.save(function, path, inputs=inputs)
