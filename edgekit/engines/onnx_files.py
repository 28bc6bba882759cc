"""The inputs of an ONNX graph, and the files that it would have its runtime open.

Older runtimes follow any path, and a device has no ``onnx`` package, so this walks the protobuf.
"""

from collections.abc import Iterable, Iterator

MAX_DEPTH = 64

_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}
_GRAPH, _INPUT, _NAME = 7, 11, 1
# From onnx.proto: the fields of each message that can lead to a tensor.
_CHILDREN: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {13: "entry"},
}


def external_files(model: bytes) -> set[str]:
    """Raises ``ValueError`` if the bytes are not protobuf."""
    return set(_locations(memoryview(model), "model", 0))


def input_names(model: bytes) -> list[str]:
    """Raises ``ValueError`` if the bytes are not protobuf."""

    def within(messages: Iterable[memoryview], wanted: int) -> list[memoryview]:
        return [content for m in messages for number, content in _fields(m) if number == wanted]

    inputs = within(within([memoryview(model)], _GRAPH), _INPUT)
    return [bytes(name).decode(errors="replace") for name in within(inputs, _NAME)]


def _locations(message: memoryview, kind: str, depth: int) -> Iterator[str]:
    if depth > MAX_DEPTH:
        raise ValueError("it is nested too deeply")
    if kind == "entry":
        entry = dict(_fields(message))  # The last of a repeated field counts, as in protobuf.
        if bytes(entry.get(1, b"")) == b"location":
            yield bytes(entry.get(2, b"")).decode(errors="replace")
        return
    for number, content in _fields(message):
        if child := _CHILDREN[kind].get(number):
            yield from _locations(content, child, depth + 1)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yields those that hold bytes or a message."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        if number >= 1 << 29:  # A parser may wrap it round to another field.
            raise ValueError("it is not protobuf")
        if wire_type == 0:
            at = _varint(message, at)[1]
        elif wire_type in _FIXED_BYTES:
            at += _FIXED_BYTES[wire_type]
        elif wire_type == _LENGTH_DELIMITED:
            size, at = _varint(message, at)
            if at + size > len(message):
                raise ValueError("it is cut short")
            yield number, message[at : at + size]
            at += size
        else:
            raise ValueError("it is not protobuf")


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError("it is not protobuf")
