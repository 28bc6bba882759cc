"""A one-operator ONNX model that shows whether this CPU's integer product saturates.

On x86 without VNNI, pairs of uint8 x int8 products are added in 16 bits. ONNX Runtime has an
exact mode, but once asked for, it also takes that mode on CPUs with VNNI, at half the speed.
A device has no ``onnx`` package, so the protobuf is spelled out.
"""

import numpy as np

from edgekit._arrays import Array

_UINT8, _INT8, _INT32 = 2, 3, 6
_DEPTH = 64

INPUTS: dict[str, Array] = {
    "a": np.full((2, _DEPTH), 255, np.uint8),
    "b": np.full((_DEPTH, 16), 127, np.int8),
}
EXACT_SUM = 255 * 127 * _DEPTH


def _field(number: int, *content: bytes) -> bytes:
    """A message or a string, of fewer than 128 bytes."""
    return bytes([number << 3 | 2, sum(map(len, content))]) + b"".join(content)


def _number(number: int, value: int) -> bytes:
    return bytes([number << 3, value])


def _port(number: int, name: bytes, element_type: int) -> bytes:
    return _field(number, _field(1, name), _field(2, _field(1, _number(1, element_type))))


_NODE = _field(1, _field(1, b"a"), _field(1, b"b"), _field(2, b"y"), _field(4, b"MatMulInteger"))
_PORTS = _port(11, b"a", _UINT8) + _port(11, b"b", _INT8) + _port(12, b"y", _INT32)
#: IR version 10, the graph, and opset 21.
MODEL = _number(1, 10) + _field(7, _NODE, _field(2, b"probe"), _PORTS) + _field(8, _number(2, 21))
