"""The engine's instruction set, as read from the table that its checker and interpreter use."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files

_TABLE = files("edgekit.native") / "engine/program/instructions.h"
_ROW = re.compile(r"^INSTRUCTION\((\w+), \(([^)]*)\)(.*(?:\n .*)*)", re.MULTILINE)
_OUT = re.compile(r"\.out = (IN_PLACE\()?FLOATS\(\w+, ((?:KV\(cache\)|[^)])*)\)")


@dataclass(frozen=True)
class Kind:
    """One row of the table."""

    name: str
    number: int
    #: The names of the instruction's sizes, in the file's order.
    sizes: tuple[str, ...]
    #: The shape of one token's output, in numbers and in the names of its or its cache's sizes.
    out_shape: tuple[str, ...]
    #: Whether the output may lie in the place of the first input.
    is_in_place: bool

    def out_floats(self, sizes: Mapping[str, int]) -> int:
        return math.prod(int(size) if size.isdigit() else sizes[size] for size in self.out_shape)


def _kind(number: int, name: str, sizes: str, operands: str) -> Kind:
    in_place, shape = out.groups() if (out := _OUT.search(operands)) else (None, "")
    names = tuple(size for size in sizes.split(", ") if size != "unused")
    return Kind(name, number, names, tuple(re.findall(r"(\w+)(?:,|$)", shape)), bool(in_place))


#: Each kind by its name, in the table's order.
KINDS = {row[0]: _kind(n, *row) for n, row in enumerate(_ROW.findall(_TABLE.read_text("utf-8")))}
