"""A table of pictures and their classes, as spreadsheets and scripts save it."""

import re
from dataclasses import dataclass
from typing import Literal

from edgekit.errors import InputError
from edgekit_zoo.files.tables import MOST_TITLE_ROWS, Row, read_table

_FILE = re.compile(r"(file|image|img|photo|picture)?(name|path|file|id)?")
#: The first of these that a header has is the column of labels.
_LABELS = (
    "label",
    "labelid",
    "classid",
    "classindex",
    "class",
    "category",
    "target",
    "index",
    "classname",
    "labelname",
    "name",
)
_PICTURE = re.compile(r".\.(jpe?g|png|webp|hei[cf]|avif|gif|bmp|tiff?|p[pg]m|jp2)$", re.I)


@dataclass(frozen=True)
class Labelled:
    line: int
    file: str
    label: str
    #: What the header says that the label is, if it says so.
    holds: Literal["number", "name"] | None


@dataclass(frozen=True)
class _Columns:
    #: The rows before the first picture.
    skipped: int
    file: int
    label: int
    heading: str = ""


def parse_label_table(text: str, name: str) -> list[Labelled]:
    # Names have spaces in them, so spaces separate cells only where nothing else does.
    table = read_table(text, name, _columns) or read_table(text, name, _columns, " ")
    if table is None:
        raise InputError(f"{name} must have a header with the columns `file` and `label`.")
    columns, found = table.layout, []
    holds: Literal["number", "name"] | None = None
    if columns.heading.endswith(("id", "index", "name")):
        holds = "name" if columns.heading.endswith("name") else "number"
    for row in table.rows[columns.skipped :]:
        file, label = row.cell(columns.file), row.cell(columns.label)
        if not (file and label):
            raise InputError(f"{name}, line {row.line}: it has no {'label' if file else 'file'}.")
        found.append(Labelled(row.line, file, label, holds))
    if not found:
        raise InputError(f"{name} lists no pictures.")
    return found


def _columns(rows: list[Row]) -> _Columns | None:
    for start, row in enumerate(rows[:MOST_TITLE_ROWS]):
        if columns := _named_columns(row.cells, rows[start + 1 :], start + 1):
            return columns
        filled = [index for index, cell in enumerate(row.cells) if cell]
        if filled and _PICTURE.search(row.cells[filled[0]]):
            # The row is no title, and skipping it would lose a picture.
            return _Columns(start, filled[0], filled[1]) if len(filled) == 2 else None
    return None


def _named_columns(cells: list[str], below: list[Row], skipped: int) -> _Columns | None:
    names = [re.sub("[^a-z]", "", cell.lower()) for cell in cells]
    labels = [names.index(known) for known in _LABELS if known in names]
    labels.sort(key=lambda column: names[column] == "index" and _counts_rows(below, column))
    files = [n for n, cell in enumerate(names) if cell and _FILE.fullmatch(cell)]
    files.sort(key=lambda n: (names[n] in ("id", "name"), names[n].endswith("id")))
    pairs = ((file, label) for label in labels for file in files if file != label)
    return next((_Columns(skipped, file, label, names[label]) for file, label in pairs), None)


def _counts_rows(rows: list[Row], column: int) -> bool:
    values = [row.cell(column) for row in rows]
    return any(values == list(map(str, range(first, first + len(rows)))) for first in (0, 1))
