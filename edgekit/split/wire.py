"""What travels between a split model's two ends.

A request's headers have the manifest's ``split.identity``, the tensor's shape as ``1,512,28,28``,
and one of ``split.depths``. An unknown identity gets 404, and any other fault 400. The answer holds
the values of ``split.outputs``, one after another, little-endian.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.bundle.manifest import Depth, Port
from edgekit.common.arrays import Array
from edgekit.errors import EdgekitError, InputError

PATH, CONTENT_TYPE = "/v1/split", "application/octet-stream"

_IDENTITY, _SHAPE, _BITS = "edgekit-bundle", "edgekit-shape", "edgekit-bits"


@dataclass(frozen=True)
class Message:
    """A tensor on its way to the server. All but ``body`` is sent as headers, so it is text."""

    identity: str
    shape: str
    bits: str
    body: bytes

    @property
    def headers(self) -> dict[str, str]:
        own = {_IDENTITY: self.identity, _SHAPE: self.shape, _BITS: self.bits}
        return own | {"content-type": CONTENT_TYPE}

    @staticmethod
    def of(headers: Mapping[str, str], body: bytes) -> "Message":
        identity, shape, bits = (headers.get(name, "") for name in (_IDENTITY, _SHAPE, _BITS))
        return Message(identity, shape, bits, body)


def spelled(shape: Sequence[int | str]) -> str:
    return ",".join(map(str, shape))


def encode(tensor: Array, bits: int, depth: Depth) -> bytes:
    """Returns a byte for each value, deflated. Its Huffman codes leave out the unused bits."""
    if not np.isfinite(tensor).all():
        raise EdgekitError("The device part's output is not finite.")
    codes = np.rint(tensor / np.float32(depth.scale)) + depth.zero
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    return (
        deflater.compress(codes.clip(0, 2**bits - 1).astype(np.uint8).tobytes()) + deflater.flush()
    )


def decode(body: bytes, shape: Sequence[int], bits: int, depth: Depth) -> Array:
    """Never inflates more than the shape holds."""
    count, inflater = math.prod(shape), zlib.decompressobj()
    try:
        codes = np.frombuffer(inflater.decompress(body, count + 1), np.uint8)
    except zlib.error as error:
        raise InputError(f"The tensor is damaged: {error}.") from error
    if len(codes) != count or not inflater.eof or inflater.unused_data:
        raise InputError(f"The tensor does not hold the {count:,} values of its shape.")
    if codes.max() >= 2**bits:
        raise InputError(f"The tensor has values that do not fit in {bits} bits.")
    return ((codes.astype(np.float32) - depth.zero) * np.float32(depth.scale)).reshape(shape)


def reply_size(ports: Sequence[Port]) -> int:
    return sum(math.prod(map(int, p.shape)) * np.dtype(p.dtype).itemsize for p in ports)


def write_reply(outputs: Mapping[str, Array]) -> bytes:
    return b"".join(output.tobytes() for output in outputs.values())


def read_reply(body: bytes, ports: Sequence[Port]) -> dict[str, Array]:
    """``body`` has the size that ``reply_size`` gives."""
    outputs, start = {}, 0
    for port in ports:
        shape = list(map(int, port.shape))
        values = np.frombuffer(body, port.dtype, math.prod(shape), start)
        outputs[port.name], start = values.reshape(shape).copy(), start + values.nbytes
    return outputs
