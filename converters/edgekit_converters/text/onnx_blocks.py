"""The float parts of a decoder, on ONNX Runtime's fused operators.

Activations are ``[1, tokens, channels]``.
"""

from functools import cache

import numpy as np
import onnx_ir as ir

from edgekit._arrays import Array
from edgekit_converters.onnx.builder import CONTRIB, Builder
from edgekit_converters.text.float_model import Head, Layer
from edgekit_zoo.spec import DecoderSpec

HEAD_DIM_MULTIPLE = 8  # Of GroupQueryAttention.
_FUSED_ROTARY_MULTIPLE = 16
_INT8_CACHE = {
    "k_quant_type": "PER_CHANNEL",
    "v_quant_type": "PER_CHANNEL",
    "kv_cache_bit_width": 8,
}
_FIRST_WITH_INT8_CACHE = "1.27"


class Blocks:
    def __init__(self, graph: Builder, spec: DecoderSpec) -> None:
        self._graph, self._spec = graph, spec
        # Graph inputs, declared when a block first needs them.
        self._input = cache(
            lambda role, dtype, *shape, index=0: graph.input(role, dtype, list(shape), index)
        )
        self._window_bias = cache(self._beyond_window)

    def norm(self, values: ir.Value, gain: Array | None) -> ir.Value:
        if gain is None:
            return values
        return self._graph.op(
            "SimplifiedLayerNormalization",
            values,
            self._graph.constant(gain),
            axis=-1,
            epsilon=self._spec.norm_eps,
        )

    def add_and_norm(
        self, residual: ir.Value, update: ir.Value | None, gain: Array
    ) -> tuple[ir.Value, ir.Value]:
        """The new residual, and its normalised copy."""
        if update is None:
            return residual, self.norm(residual, gain)
        normed, total = self._graph.ops(
            f"{CONTRIB}.SkipSimplifiedLayerNormalization",
            update,
            residual,
            self._graph.constant(gain),
            used=[True, False, False, True],
            epsilon=self._spec.norm_eps,
        )
        return total, normed

    def attention(self, layer: Layer, index: int, qkv: ir.Value) -> ir.Value:
        """Declares the layer's KV cache as an input and an output, to be bound to one buffer."""
        graph, spec = self._graph, self._spec
        pairs = len(spec.ropes[layer.spec.rope].frequencies)
        positions = self._input("positions", "int64", 1, "tokens")
        cos, sin = (
            self._input(role, "float32", "context", pairs, index=layer.spec.rope)
            for role in ("rope_cos", "rope_sin")
        )
        fused = (
            layer.q_norm is None
            and 2 * pairs == spec.head_dim
            and spec.head_dim % _FUSED_ROTARY_MULTIPLE == 0
        )

        def turned(heads: ir.Value, count: int, gain: Array | None) -> ir.Value:
            if gain is not None:
                normed = self.norm(graph.reshape(heads, 1, -1, spec.head_dim), gain)
                heads = graph.reshape(normed, 1, -1, count * spec.head_dim)
            return graph.op(
                f"{CONTRIB}.RotaryEmbedding",
                *(heads, positions, cos, sin),
                num_heads=count,
                rotary_embedding_dim=2 * pairs,
            )

        projections: list[ir.Value | None] = [qkv, None, None]
        if not fused:
            widths = np.array([spec.heads, spec.kv_heads, spec.kv_heads], np.int64) * spec.head_dim
            q, k, v = graph.ops("Split", qkv, graph.constant(widths), used=[True] * 3, axis=-1)
            projections = [
                turned(q, spec.heads, layer.q_norm),
                turned(k, spec.kv_heads, layer.k_norm),
                v,
            ]
        # The GPU kernels take neither positions nor a bias, so there no window ever slides.
        window = None if graph.for_gpu else layer.spec.window
        shape: list[int | str] = [1, spec.kv_heads, "context", spec.head_dim]
        scales = [graph.constant(s[None, :, None]) for s in layer.kv_scales or ()]
        stored, rounding = ("int8", _INT8_CACHE) if scales else (graph.floats, {})
        if scales:
            graph.min_runtime_version = _FIRST_WITH_INT8_CACHE
        mixed, keys, values = graph.ops(
            f"{CONTRIB}.GroupQueryAttention",
            *projections,
            graph.input("keys", stored, shape, index),
            graph.input("values", stored, shape, index),
            self._input("last_slot", "int32", 1),
            self._input("length", "int32"),
            *([cos, sin] if fused else [None] * 2),
            positions if fused and not graph.for_gpu else None,
            self._window_bias(window) if window else None,
            *([None, *scales] if scales else []),
            used=[True] * 3,
            num_heads=spec.heads,
            kv_num_heads=spec.kv_heads,
            scale=spec.attention_scale,
            do_rotary=int(fused),
            local_window_size=window,
            **rounding,
        )
        graph.macs_per_token_seen += 2 * spec.heads * spec.head_dim
        graph.output(keys, "keys", stored, shape, index)
        graph.output(values, "values", stored, shape, index)
        return mixed

    def _beyond_window(self, window: int) -> ir.Value:
        """A bias ``[1, 1, tokens, length]`` that hides the slots outside each token's window.

        ``local_window_size`` alone would do, but ONNX Runtime 1.23 makes it one token wider.
        """
        graph = self._graph
        length = graph.op("Cast", self._input("length", "int32"), to=ir.DataType.INT64)
        tokens = graph.op("Size", self._input("positions", "int64", 1, "tokens"))
        zero, one, width = (graph.constant(number, np.int64) for number in (0, 1, window))
        own_slots = graph.op("Range", graph.op("Sub", length, tokens), length, one)
        slots = graph.op("Range", zero, length, one)
        distance = graph.op("Sub", graph.reshape(own_slots, 1, 1, -1, 1), slots)
        biases = (graph.constant(bias, np.float32) for bias in (0, -1e30))
        return graph.op("Where", graph.op("Less", distance, width), *biases)

    def gated(self, layer: Layer, gate_up: ir.Value) -> ir.Value:
        graph = self._graph
        gate, up = graph.ops("Split", gate_up, used=[True] * 2, axis=-1, num_outputs=2)
        if self._spec.activation == "silu":
            gate = graph.op(f"{CONTRIB}.QuickGelu", gate, alpha=1.0)
        else:
            gate = graph.op(f"{CONTRIB}.FastGelu", gate)
        inner = graph.op("Mul", gate, up)
        if (mix := layer.inner_mix) is None:
            return inner
        graph.macs_per_token += layer.down.weight.shape[1] * len(mix)
        mixed = graph.op("MatMul", graph.reshape(inner, 1, -1, len(mix)), graph.constant(mix))
        return graph.reshape(mixed, 1, -1, layer.down.weight.shape[1])

    def head_inputs(self, head: Head, residual: ir.Value, update: ir.Value) -> ir.Value:
        graph, basis = self._graph, head.gain_basis
        if basis is None:
            return self.add_and_norm(residual, update, head.norm)[1]
        normed = self.add_and_norm(residual, update, np.ones_like(head.norm))[1]
        rows, columns = len(basis.left), len(basis.right)
        left, right = graph.constant(basis.left), graph.constant(basis.right)

        # All products are two-dimensional: older runtimes cannot broadcast over zero tokens.
        def times(values: ir.Value, matrix: ir.Value, width: int) -> ir.Value:
            return graph.op("MatMul", graph.reshape(values, -1, width), matrix)

        def swapped(values: ir.Value, *shape: int) -> ir.Value:
            return graph.op("Transpose", graph.reshape(values, -1, *shape), perm=[0, 2, 1])

        turned = times(swapped(times(normed, right, columns), rows, columns), left, rows)
        gain = graph.constant(head.norm.reshape(rows, columns).T)
        scaled = graph.op("Mul", graph.reshape(turned, -1, columns, rows), gain)
        return times(swapped(times(scaled, left, rows), columns, rows), right, columns)
