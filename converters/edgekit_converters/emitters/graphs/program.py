"""A graph's program, and its file, which edgekit/native/engine/graphs/format.h defines."""

import math
import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgekit.binding.program import GRAPH_ARITHMETIC
from edgekit.common.arrays import Array
from edgekit_converters.emitters.graphs.sizes import InputSize, Open, Size, value_of
from edgekit_converters.emitters.graphs.table import FORMULAS, OPERATIONS
from edgekit_converters.emitters.graphs.tensors import FILE, LANES, Tensor

AXES, MOST_RANK = 5, 7

_HEADER = struct.Struct("<8s8IQ16x")
_MOST_SIZES, _MOST_OPERANDS, _ALIGNMENT_BYTES = 20, 7, 64
#: Smaller activations are seldom shared by rows, and have buffers of their own.
_SMALL_FLOATS = 4096


class Bounds(NamedTuple):
    slope: float = 1
    offset: float = 0
    low: float = -math.inf
    high: float = math.inf


UNBOUNDED = Bounds()


@dataclass(frozen=True)
class Instruction:
    #: The kind, its sizes and its operands have the names that the table of operations gives them.
    kind: str
    layer: str
    sizes: Mapping[str, Size]
    operands: Mapping[str, Tensor | None]
    numbers: Bounds


@dataclass
class Program:
    #: The example's open sizes. The file holds these until a call brings others.
    example: Mapping[InputSize, int]
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    #: Pairs of sizes that a call must make equal.
    conditions: list[tuple[Size, Size]] = field(default_factory=list)
    #: Each activation has a buffer of its own until the file is written. These are their floats.
    buffers: dict[int, Size] = field(default_factory=dict)


class _Place(NamedTuple):
    buffer: int
    offset: int


class ProgramFile:
    """Constants go into the file as they come. Several programs in turn may share them."""

    def __init__(self, path: Path) -> None:
        path.write_bytes(b"")
        self.path, self._end = path, _HEADER.size
        self._stored: dict[Hashable, Tensor] = {}

    def store(self, key: Hashable, make: Callable[[], Array]) -> Tensor:
        """Stores an array of four-byte items, unless this key has one."""
        if key not in self._stored:
            array = np.asarray(make(), order="C")
            self._write(start := self._end, array.reshape(-1).data)
            self._end += array.nbytes + -array.nbytes % _ALIGNMENT_BYTES
            self._stored[key] = replace(Tensor.laid_out(FILE, array.shape), offset=start // 4)
        return self._stored[key]

    def finish(self, program: Program) -> None:
        places, formulas = _shared_buffers(program), _Formulas()
        names = {name: name.encode() + b"\0" for name in (i.layer for i in program.instructions)}
        starts = dict(zip(names, np.cumsum([0, *map(len, names.values())]).tolist(), strict=False))
        words = [
            word for port in (*program.inputs, *program.outputs) for word in _port(port, places)
        ]
        for instruction in program.instructions:
            words += _instruction(instruction, starts[instruction.layer], places)
        patches = [(n, formulas.of(word)) for n, word in enumerate(words) if isinstance(word, Open)]
        for one, other in program.conditions:
            formulas.add("MUST_EQUAL", formulas.of(one), formulas.of(other))
        values = [w if isinstance(w, int) else value_of(w, program.example) for w in words]
        tables = values, list(formulas.rows), patches
        text = b"".join(names.values())
        self._write(
            self._end,
            b"".join(np.array(table, np.int64).astype("<u4").tobytes() for table in tables) + text,
        )
        counts = [len(program.inputs), len(program.outputs), len(program.instructions)]
        counts += [len(formulas.rows), len(patches), len(text)]
        buffers = max(places.values()).buffer + 1
        self._write(0, _HEADER.pack(b"edgekitG", GRAPH_ARITHMETIC, buffers, *counts, self._end))

    def _write(self, start: int, content: bytes | memoryview) -> None:
        with self.path.open("r+b") as file:
            file.seek(start)
            file.write(content)


def _filled(words: Sequence[Size], count: int) -> list[Size]:
    return [*words, *[0] * (count - len(words))]


def _port(tensor: Tensor, places: Mapping[int, _Place]) -> list[Size]:
    return [places[tensor.buffer].buffer, tensor.rank, *_filled(tensor.shape, MOST_RANK)]


def _instruction(own: Instruction, name: int, places: Mapping[int, _Place]) -> Iterator[Size]:
    operation = OPERATIONS[own.kind]
    assert own.operands.keys() <= set(operation.operands) and own.sizes.keys() <= set(
        operation.sizes
    )
    yield from (operation.number, name, *np.array(own.numbers, "<f4").view("<u4").tolist())
    views: list[Size] = []
    for view in map(own.operands.get, operation.operands):
        buffer, offset = places[view.buffer] if view else (0, 0)
        views += [buffer, offset + view.offset, *_strides(view)] if view else _filled([], 2 + AXES)
    yield from _filled(views, _MOST_OPERANDS * (2 + AXES))
    yield from _filled([own.sizes.get(size, 0) for size in operation.sizes], _MOST_SIZES)


def _strides(view: Tensor) -> list[Size]:
    """A view lacks its leading axes. The last counts as side by side if it has one value."""
    *outer, last = view.strides or (1,)
    return [*[0] * (AXES - 1 - len(outer)), *outer, 1 if view.shape[-1:] == (1,) else last]


def _shared_buffers(program: Program) -> dict[int, _Place]:
    """Gives each activation the place of an earlier one that is no longer needed, if any.

    Each lies in the middle of its buffer. Threads share a picture by its rows, so the first and the
    last then keep writing memory that is in their own core's cache.
    """
    uses = [[view.buffer for view in i.operands.values() if view] for i in program.instructions]
    last_use = {buffer: number for number, used in enumerate(uses) for buffer in used}
    kept = dict.fromkeys([FILE, *(port.buffer for port in (*program.inputs, *program.outputs))])
    shared = {buffer: FILE + number for number, buffer in enumerate(kept)}
    needs = {buffer: value_of(size, program.example) for buffer, size in program.buffers.items()}
    floats, free = dict.fromkeys(shared.values(), 0), list[int]()
    for number, used in enumerate(uses):
        for buffer in (buffer for buffer in dict.fromkeys(used) if buffer not in shared):
            is_small = needs[buffer] < _SMALL_FLOATS
            alike = [place for place in free if (floats[place] < _SMALL_FLOATS) == is_small]
            gaps = {place: abs(floats[place] - needs[buffer]) for place in alike}
            place = shared[buffer] = min(gaps, key=gaps.__getitem__, default=FILE + len(floats))
            free = [other for other in free if other != place]
            floats[place] = max(floats.get(place, 0), needs[buffer])
        free += [shared[b] for b in dict.fromkeys(used) if last_use[b] == number and b not in kept]
    return {
        buffer: _Place(
            place, 0 if buffer in kept else (floats[place] - needs[buffer]) // 2 // LANES * LANES
        )
        for buffer, place in shared.items()
    }


class _Formulas:
    def __init__(self) -> None:
        self.rows: dict[tuple[int, int, int], int] = {}

    def add(self, kind: str, a: int, b: int = 0) -> int:
        return self.rows.setdefault((FORMULAS[kind], a, b), len(self.rows))

    def of(self, size: Size) -> int:
        """Returns the number of the formula that gives a size."""
        if not isinstance(size, Open):
            return self.add("NUMBER", size)
        total = self.of(0)
        for factors, coefficient in size.terms:
            term = self.of(coefficient)
            for factor in factors:
                if isinstance(factor, InputSize):
                    own = self.add("SIZE_OF_INPUT", factor.input, factor.axis)
                else:
                    own = self.add("FLOOR_OVER", self.of(factor.dividend), self.of(factor.divisor))
                term = self.add("TIMES", term, own)
            total = self.add("PLUS", total, term)
        return total
