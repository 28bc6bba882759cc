"""A table of pictures and their classes, as spreadsheets and scripts save it."""

import csv
import io
import re
from dataclasses import dataclass

from edgekit._errors import InputError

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
_MOST_TITLE_ROWS = 10


@dataclass(frozen=True)
class Row:
    line: int
    file: str
    label: str


def parse_label_table(text: str, name: str) -> list[Row]:
    for separator in ",;\t| ":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error:
            continue
        lines = [(number, cells) for number, cells in lines if any(cells)]
        for start, (_, cells) in enumerate(lines[:_MOST_TITLE_ROWS]):
            if columns := _named_columns(cells):
                return _rows(lines[start + 1 :], columns, name)
            filled = [index for index, cell in enumerate(cells) if cell]
            if len(filled) == 2 and _PICTURE.search(cells[filled[0]]):
                return _rows(lines[start:], (filled[0], filled[1]), name)
    raise InputError(f"{name} must have a header with the columns `file` and `label`.")


def _named_columns(cells: list[str]) -> tuple[int, int] | None:
    names = [re.sub("[^a-z]", "", cell.lower()) for cell in cells]
    label = next((names.index(known) for known in _LABELS if known in names), None)
    files = [n for n, cell in enumerate(names) if cell and n != label and _FILE.fullmatch(cell)]
    files.sort(key=lambda n: (names[n] in ("id", "name"), names[n].endswith("id")))
    return (files[0], label) if files and label is not None else None


def _rows(lines: list[tuple[int, list[str]]], columns: tuple[int, int], name: str) -> list[Row]:
    rows = []
    for number, cells in lines:
        file, label = (cells[column] if column < len(cells) else "" for column in columns)
        if not (file and label):
            raise InputError(f"{name}, line {number}: it has no {'label' if file else 'file'}.")
        rows.append(Row(number, file, label))
    if not rows:
        raise InputError(f"{name} lists no pictures.")
    return rows
