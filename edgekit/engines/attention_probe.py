"""Whether a provider's attention is right for a number of tokens.

WebGPU has another kernel for 32 tokens or more. On some adapters, such as lavapipe, that one is
wrong past its first subgroup, and by so little that a 16-bit model still passes its gate.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.engines.probe_model import one_operator

_MOST_ERROR = 0.02  # Well above the rounding of float16. The faulty kernel is off by 0.2 or more.


def attends_rightly(
    open_session: Callable[[bytes], Any], tokens: int, head_dim: int, dtype: str
) -> bool:
    qkv = np.random.default_rng(0).normal(size=(1, tokens, 3 * head_dim)).astype(dtype)
    empty = np.zeros((1, 1, tokens, head_dim), dtype)
    inputs = {"qkv": qkv, "keys": empty, "values": empty}
    inputs |= {"last": np.array([tokens - 1], np.int32), "length": np.array(tokens, np.int32)}
    first, *others = ((name, array.dtype.name) for name, array in inputs.items())
    model = one_operator(
        "com.microsoft.GroupQueryAttention",
        [first, ("", ""), ("", ""), *others],
        [(name, dtype) for name in ("mixed", "new_keys", "new_values")],
        {"num_heads": 1, "kv_num_heads": 1},
    )
    [mixed] = open_session(model).run(["mixed"], inputs)
    queries, keys, values = np.split(qkv[0].astype(np.float64), 3, axis=1)
    weights = np.tril(np.exp(queries @ keys.T / head_dim**0.5))
    truth = weights @ values / weights.sum(axis=1, keepdims=True)
    return bool(np.abs(mixed[0] - truth).max() < _MOST_ERROR)
