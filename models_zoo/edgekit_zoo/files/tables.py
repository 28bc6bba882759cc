"""Tables as spreadsheets and scripts save them. This is the one reader and writer of CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

from edgekit.errors import InputError

SEPARATORS = ",;\t|"
MOST_TITLE_ROWS = 10

_Layout = TypeVar("_Layout")
_ROWS_FOR_LAYOUT = 1000
#: Excel's way to name the separator, on a line of its own.
_DECLARED = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        """Returns a cell, which is empty past the end of the row."""
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table(Generic[_Layout]):
    #: What its reader made of the first rows, such as where the columns are.
    layout: _Layout
    separator: str
    rows: list[Row]


def read_rows(text: str, separator: str, name: str) -> Iterator[Row]:
    """Yields the rows that hold anything. Cells lose the spaces around them."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(reader.line_num, stripped)
    except csv.Error as error:
        raise InputError(f"{name}, line {reader.line_num}: {error}.") from error


def read_table(
    text: str,
    name: str,
    recognise: Callable[[list[Row]], _Layout | None],
    separators: str = SEPARATORS,
) -> Table[_Layout] | None:
    """Cuts the text at the separator with which ``recognise`` finds a layout in the first rows.

    ``None`` if there is no such separator. Two that cut the rows differently are an error.
    """
    if declared := _DECLARED.match(text):
        text, separators = f"\n{text[declared.end() :]}", declared[1]
    found: dict[str, tuple[_Layout, list[Row]]] = {}
    for separator in separators:
        try:
            first_rows = list(islice(read_rows(text, separator, name), _ROWS_FOR_LAYOUT))
        except InputError:  # With a wrong separator, a quote may never close.
            continue
        is_new = all(first_rows != rows for _, rows in found.values())
        if is_new and first_rows and (layout := recognise(first_rows)) is not None:
            found[separator] = layout, first_rows
    if len(found) > 1:
        one, other, *_ = found
        raise InputError(
            f"{name} can be read with {one!r} or with {other!r} between its cells. "
            f"Begin it with the line sep={one} or sep={other}"
        )
    for separator, (layout, _) in found.items():
        return Table(layout, separator, list(read_rows(text, separator, name)))
    return None


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    csv.writer(text := io.StringIO()).writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value
