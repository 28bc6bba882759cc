"""The engine's file: a header, weights and instructions. The engine's program.h defines it."""

import os
import struct
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from enum import IntEnum
from typing import BinaryIO, NamedTuple

import numpy as np

from edgekit.common.arrays import Array
from edgekit.native.binding import ARITHMETIC

Kind = IntEnum(
    "Kind",
    "RMS_NORM LAYER_NORM ADD MULTIPLY SCALE SILU GELU TANH MIX ROTATE ANGLES LOOK_UP EMBEDDINGS "
    "STORE PRODUCT ATTEND CONVOLVE GATHER SELECT GATES RECUR RELU2 CHOOSE EXPERTS GELU_ERF",
    start=0,
)
Space = IntEnum("Space", "NOWHERE IN_ROW IN_FILE IN_OUTPUT IN_STATE", start=0)
CACHE_ELEMENTS = "float32", "float16", "int8"

_HEADER = struct.Struct("<8s10IQ8x")
_INSTRUCTION = struct.Struct("<If6I" + "IIQ" * 4)
_ALIGNMENT_BYTES = 64


class Operand(NamedTuple):
    space: int = Space.NOWHERE
    #: These two count floats.
    stride: int = 0
    offset: int = 0


def product_name(matrix: Operand) -> str:
    """Returns the name that a manifest's layer gives the output of a product with this matrix."""
    return f"product:{matrix.offset}"


@dataclass(frozen=True)
class Instruction:
    kind: int
    sizes: Sequence[int] = ()
    #: The output, and then up to three inputs.
    operands: Sequence[Operand] = ()
    number: float = 0

    def packed(self) -> bytes:
        sizes = [*self.sizes, *[0] * 6][:6]
        operands = [*self.operands, *[Operand()] * 4][:4]
        fields = (field for operand in operands for field in operand)
        return _INSTRUCTION.pack(self.kind, self.number, *sizes, *fields)


@dataclass(frozen=True)
class Header:
    chunk: int
    row_floats: int = 0
    output_floats: int = 0
    state_floats: int = 0
    caches: int = 0
    cache_element: int = 0
    kv_heads: int = 1
    head_dim: int = 1


class ProgramFile:
    """Weights go into the file as they come, and ``finish`` adds what refers to them."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def store(self, array: Array) -> Operand:
        start = self._aligned_end()
        self._file.write(np.ascontiguousarray(array).data)
        return Operand(Space.IN_FILE, 0, start // 4)

    def finish(self, header: Header, instructions: Sequence[Instruction]) -> None:
        start = self._aligned_end()
        self._file.writelines(instruction.packed() for instruction in instructions)
        self._file.seek(0)
        fields = ARITHMETIC, len(instructions), *astuple(header), start
        self._file.write(_HEADER.pack(b"edgekit", *fields))
        self._file.flush()

    def read(self) -> tuple[Header, list[Instruction]]:
        """Reads back a file that the engine has accepted."""
        self._file.seek(0)
        _, _, count, *header, start = _HEADER.unpack(self._file.read(_HEADER.size))
        self._file.seek(start)
        instructions = []
        for kind, number, *fields in _INSTRUCTION.iter_unpack(
            self._file.read(count * _INSTRUCTION.size)
        ):
            operands = [Operand(*fields[n : n + 3]) for n in range(6, 18, 3)]
            instructions.append(Instruction(kind, fields[:6], operands, number))
        return Header(*header), instructions

    def _aligned_end(self) -> int:
        end = max(self._file.seek(0, os.SEEK_END), _HEADER.size)
        return self._file.seek(end + -end % _ALIGNMENT_BYTES)
