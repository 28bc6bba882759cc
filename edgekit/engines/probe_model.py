"""ONNX models of one operator. A device has no ``onnx`` package, so the protobuf is spelled out."""

from collections.abc import Mapping, Sequence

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
    """A port is a name and a type. An input with an empty name is left out."""
    domain, _, operator = name.rpartition(".")
    node = [_field(4, operator), _field(7, domain)]
    node += [
        _field(5, _field(1, key), _number(3, value), _number(20, _INT_ATTRIBUTE))
        for key, value in attributes.items()
    ]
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
