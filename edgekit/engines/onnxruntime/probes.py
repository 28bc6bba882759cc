"""ONNX models of one operator, which show whether a kernel is right on this machine.

A device has no ``onnx`` package, so their protobuf is spelled out.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "float16": 10}
_IR_VERSION, _OPSET, _INT_ATTRIBUTE = 10, 21, 2


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _field(number: int, *content: bytes | str) -> bytes:
    joined = b"".join(piece.encode() if isinstance(piece, str) else piece for piece in content)
    return _varint(number << 3 | 2) + _varint(len(joined)) + joined


def _number(number: int, value: int) -> bytes:
    return _varint(number << 3) + _varint(value)


def one_operator(
    name: str,
    inputs: Sequence[tuple[str, str]],
    outputs: Sequence[tuple[str, str]],
    attributes: Mapping[str, int] = {},
) -> bytes:
    """Returns a model of one operator.

    A port is a name and a type. An input with an empty name is left out.
    """
    domain, _, operator = name.rpartition(".")
    node = [_field(4, operator), _field(7, domain)]
    for key, value in attributes.items():
        node.append(_field(5, _field(1, key), _number(3, value), _number(20, _INT_ATTRIBUTE)))
    ports = []
    for of_node, of_graph, side in ((1, 11, inputs), (2, 12, outputs)):
        for port, dtype in side:
            node.append(_field(of_node, port))
            if port:
                tensor = _field(2, _field(1, _number(1, _TYPES[dtype])))
                ports.append(_field(of_graph, _field(1, port), tensor))
    opsets = [_field(8, _field(1, d), _number(2, v)) for d, v in {domain: 1, "": _OPSET}.items()]
    graph = _field(7, _field(1, *node), _field(2, "probe"), *ports)
    return b"".join([_number(1, _IR_VERSION), graph, *opsets])


_MOST_ERROR = 0.02  # Well above the rounding of float16. The faulty kernel is off by 0.2 or more.


def attends_rightly(
    open_session: Callable[[bytes], Any], tokens: int, head_dim: int, dtype: str
) -> bool:
    """Checks a provider's attention over this many tokens against NumPy's.

    WebGPU has another kernel for 32 tokens or more. On some adapters, such as lavapipe, that one
    is wrong past its first subgroup, and by so little that a 16-bit model still passes its gate.
    """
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


def saturates(open_session: Callable[[bytes], Any]) -> bool:
    """Checks whether an integer product overflows, as it does on x86 without VNNI.

    ONNX Runtime has an exact mode. But once asked for, it also takes that mode on CPUs with VNNI,
    at half the speed.
    """
    model = one_operator("MatMulInteger", [("a", "uint8"), ("b", "int8")], [("y", "int32")])
    inputs = {"a": np.full((2, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)}
    [sums] = open_session(model).run(None, inputs)
    return bool((sums != 255 * 127 * 64).any())
