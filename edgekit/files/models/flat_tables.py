"""Reading a few fields of a FlatBuffer, without the code that is generated from its schema."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgekit.errors import InputError

MAX_ITEMS = 1 << 20


class FlatTable:
    """A table, whose fields are named by their position in the schema."""

    def __init__(self, data: Any, position: int) -> None:
        from flatbuffers.table import Table

        self._table = Table(data, position)

    @staticmethod
    def root(data: Any, start: int = 0) -> "FlatTable":
        return FlatTable(data, start + struct.unpack_from("<I", data, start)[0])

    def place(self, field: int) -> int | None:
        """Returns where the field lies in the data, or ``None`` if it has its default."""
        offset = self._table.Offset(4 + 2 * field)
        return int(self._table.Pos + offset) if offset else None

    def number(self, field: int, format: str) -> int:
        """``format`` is as ``struct`` spells it."""
        place = self.place(field)
        return 0 if place is None else struct.unpack_from(f"<{format}", self._table.Bytes, place)[0]

    def text(self, field: int) -> str:
        place = self.place(field)
        return "" if place is None else str(self._table.String(place).decode(errors="replace"))

    def table(self, field: int) -> "FlatTable":
        if (place := self.place(field)) is None:
            raise ValueError("a table is missing")
        return FlatTable(self._table.Bytes, self._table.Indirect(place))

    def tables(self, field: int) -> list["FlatTable"]:
        table = self._table
        return [FlatTable(table.Bytes, table.Indirect(place)) for place in self._items(field)]

    def integers(self, field: int) -> list[int]:
        """Returns a list of 32-bit integers."""
        return [struct.unpack_from("<i", self._table.Bytes, at)[0] for at in self._items(field)]

    def _items(self, field: int) -> range:
        """Returns the places of a list's items, each of which has four bytes."""
        if (place := self.place(field)) is None:
            return range(0)
        offset = place - self._table.Pos
        first, count = self._table.Vector(offset), self._table.VectorLen(offset)
        if count > MAX_ITEMS:
            raise ValueError("a list is too long")
        return range(first, first + 4 * count, 4)


@contextmanager
def mapped(path: Path) -> Iterator[mmap.mmap]:
    """Gives a file's bytes. Whatever goes wrong in reading them means that it is damaged."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data
    except InputError:
        raise
    except (struct.error, IndexError, TypeError, ValueError) as error:
        raise damaged(path, "its header cannot be read") from error


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Copy it again, or export it again.")
