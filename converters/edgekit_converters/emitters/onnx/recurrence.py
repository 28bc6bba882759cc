"""A ``Recurrence`` on ONNX Runtime's ``LinearAttention``."""

import numpy as np
from onnx_ir import Value

from edgekit_converters.emitters.onnx.builder import Builder, noted
from edgekit_converters.models.onnx_format import CONTRIB
from edgekit_zoo.blocks import Recurrence
from edgekit_zoo.blocks.recurrence import LENGTH_EPSILON

_FIRST_WITH_OPERATOR = "1.25"


def recur(graph: Builder, x: Value, controls: Value, block: Recurrence, index: int) -> Value:
    """``index`` is that of its state's ports."""
    heads, key_dim = block.heads, block.key_dim

    def cut(value: Value, *widths: int) -> list[Value]:
        sizes = graph.constant(widths, np.int64)
        return graph.ops("Split", value, sizes, used=[True] * len(widths), axis=-1)

    def for_each_head(shared: Value) -> Value:
        rows = graph.reshape(shared, 1, -1, block.key_heads, key_dim)
        if block.is_delta:
            gain = graph.constant(np.full(key_dim, key_dim**-0.5, np.float32))
            epsilon = LENGTH_EPSILON / key_dim
            rows = graph.op("SimplifiedLayerNormalization", rows, gain, axis=-1, epsilon=epsilon)
        owners = graph.constant(np.arange(heads) // (heads // block.key_heads), np.int64)
        return graph.reshape(graph.op("Gather", rows, owners, axis=2), 1, -1, heads * key_dim)

    queries, keys, values = cut(x, *block.widths)[:: 1 if block.is_delta else -1]
    written, strengths = values, None
    if block.is_delta:
        strengths, controls = cut(controls, heads, heads)
        strengths = graph.op("Sigmoid", strengths)
    steps = graph.op("Softplus", graph.plus(controls, block.step_bias))
    if not block.is_delta:
        by_head = graph.reshape(values, 1, -1, heads, block.value_dim)
        stepped = graph.op("Mul", by_head, graph.reshape(steps, 1, -1, heads, 1))
        written = graph.reshape(stepped, 1, -1, heads * block.value_dim)
    port = "state", "float32", block.state.shape, index
    mixed, state = graph.ops(
        f"{CONTRIB}.LinearAttention",
        *map(for_each_head, (queries, keys)),
        written,
        graph.input(*port),
        graph.op("Mul", steps, graph.constant(-block.rate)),
        *([strengths] if block.is_delta else []),
        used=[True, True],
        q_num_heads=heads,
        kv_num_heads=heads,
        scale=key_dim**-0.5 if block.is_delta else 1.0,
        update_rule="gated_delta" if block.is_delta else "gated",
    )
    graph.output(state, *port)
    graph.needs_runtime(_FIRST_WITH_OPERATOR)
    noted(mixed, needs_all_tokens=True)
    if block.is_delta:
        return mixed
    skipped = graph.op("Mul", values, graph.constant(block.skip.repeat(block.value_dim)))
    return graph.op("Add", mixed, skipped)
