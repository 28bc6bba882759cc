"""Captures of a Monsoon or a Nordic PPK2. They are long, so they are read in pieces."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.common.arrays import Array
from edgekit.common.units import plain_unit
from edgekit.errors import InputError
from edgekit.files.text import open_text
from edgekit_agents.sensors.numbers import Decimal, Notation, notation_of
from edgekit_zoo.files.tables import Row, read_rows, read_table

MAX_ROWS = 200_000_000

_HEAD, _PIECE = 1 << 16, 4 << 20
_MOST_TITLE_ROWS = 20
_SI = {"m": 1e-3, "u": 1e-6, "n": 1e-9, "": 1.0}
_UNIT = re.compile(r"[(\[]([mun]?)([sawv])[)\]]")
_QUANTITIES = {"s": "time", "a": "current", "w": "power", "v": "voltage"}


@dataclass(frozen=True)
class Capture:
    kind: str
    times_s: Array
    #: Each is ``None`` if the file does not give it.
    amps: Array | None
    watts: Array | None


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    #: The columns' names, in lower case.
    names: list[str]


def find_header(path: Path) -> Header | None:
    """Returns the row with a column of times and one of current or power, if the file has one."""
    with open_text(path) as file:
        head = "".join(file.readline(_HEAD) for _ in range(_MOST_TITLE_ROWS + 1))

    def header_among(rows: list[Row]) -> tuple[int, list[str]] | None:
        for row in rows:
            names = list(map(plain_unit, row.cells))
            units = {name: found[2] for name in names if (found := _UNIT.search(name))}
            timed = any("time" in name and unit == "s" for name, unit in units.items())
            if timed and {"a", "w"} & set(units.values()):
                return row.line, names
        return None

    table = read_table(head, str(path), header_among)
    return Header(table.layout[0], table.separator, table.layout[1]) if table else None


def read_capture(path: Path, decimal: Decimal | None = None) -> Capture:
    if (header := find_header(path)) is None:
        raise InputError(f"{path} has no header of a Monsoon or a PPK2.")
    columns = _columns(header.names, path)
    used = [index for index, _ in columns.values()]
    notation = notation_of(_marked_cells(path, header, used), decimal, header.separator, str(path))
    pieces, rows = [], 0
    for lines_before, text in _pieces(path, header):
        pieces.append(_numbers(text, header, used, notation, str(path), lines_before))
        if (rows := rows + len(pieces[-1])) > MAX_ROWS:
            raise InputError(f"{path} has more than {MAX_ROWS:,} rows. Export a part of it.")
    if not rows or "s" not in columns or not columns.keys() & {"a", "w"}:
        raise InputError(f"{path} has no samples of the main current or power.")
    table = np.concatenate(pieces)
    del pieces
    values = {unit: table[:, n] * factor for n, (unit, (_, factor)) in enumerate(columns.items())}
    times_s = values.pop("s")
    if (backwards := np.flatnonzero(np.diff(times_s) < 0)).size:
        raise InputError(f"{path}: time goes back after sample {backwards[0] + 1}.")
    watts = values["a"] * values["v"] if values.keys() == {"a", "v"} else values.get("w")
    is_ppk2 = header.names[columns["s"][0]].startswith("timestamp")
    return Capture("ppk2" if is_ppk2 else "monsoon", times_s, values.get("a"), watts)


def _columns(names: list[str], path: Path) -> dict[str, tuple[int, float]]:
    """Returns the main channel's column and its factor, for seconds, amperes, watts and volts."""
    columns: dict[str, tuple[int, float]] = {}
    for index, name in enumerate(names):
        unit = _UNIT.search(name)
        if not unit or re.search(r"\b(min|max|usb|aux)", name):
            continue
        if unit[2] == "s" and ("s" in columns or "time" not in name):
            continue
        if unit[2] in columns:
            raise InputError(
                f"{path} has two columns of {_QUANTITIES[unit[2]]}: "
                f"{names[columns[unit[2]][0]]!r} and {name!r}. Export only the one that you mean."
            )
        in_seconds = unit[2] == "s" and "main(ma)" in names  # PyMonsoon's header is wrong.
        columns[unit[2]] = index, 1 if in_seconds else _SI[unit[1]]
    return columns


def _pieces(path: Path, header: Header) -> Iterator[tuple[int, str]]:
    """Yields whole lines after the header, and how many lines came before them."""
    with open_text(path) as file:
        for _ in range(lines := header.line):
            file.readline(_HEAD)
        while text := file.read(_PIECE):
            text += file.readline(_PIECE)
            yield lines, text
            lines += text.count("\n")


def _marked_cells(path: Path, header: Header, used: list[int]) -> Iterator[str]:
    """Yields the cells that could tell a decimal mark from one that groups thousands."""
    for _, text in _pieces(path, header):
        if header.separator == "," and '"' not in text:  # No cell can hold a comma.
            continue
        for row in read_rows(text, header.separator, str(path)):
            yield from map(row.cell, used)


def _numbers(
    text: str, header: Header, used: list[int], notation: Notation, name: str, lines_before: int
) -> Array:
    separator, lines = header.separator, text.split("\n")
    # A capture that was cut off ends in the middle of a row.
    if len(lines) > 1 and lines[-1].count(separator) < lines[-2].count(separator):
        lines.pop()
    rows = [line for line in lines if line.strip(f'{separator}" ')]
    if not rows:
        return np.empty((0, len(used)))
    width, by_cell = len(list(filter(None, header.names))), False
    if separator == "," and '"' not in text:
        if rows[0].rstrip(",").count(",") == 2 * width - 1:
            rows = _rejoined(rows, name)
    elif separator != "," and notation.decimal_mark == "," and "." not in text:
        rows = [row.replace(",", ".") for row in rows]
    else:  # Only this is slow.
        by_cell = "," in text or notation.decimal_mark == ","

    def parse(some: list[str]) -> Array:
        values = np.loadtxt(
            some,
            delimiter=separator,
            usecols=used,
            quotechar='"',
            ndmin=2,
            comments=None,
            converters=notation.number if by_cell else None,
            encoding=None,
        )
        if not np.isfinite(values).all() or _has_extra_cells(some, header):
            raise ValueError
        return values

    with suppress(ValueError):
        return parse(rows)
    places = [n for n, line in enumerate(lines, lines_before + 1) if line.strip(f'{separator}" ')]
    for place, row in zip(places, rows, strict=True):
        try:
            parse([row])
        except ValueError as error:
            raise InputError(f"{name}, line {place}: {row[:60]!r} is not a sample.") from error
    raise InputError(f"{name} has a quote that never closes.")


def _has_extra_cells(rows: list[str], header: Header) -> bool:
    """An unquoted comma in a number moves every later cell to another column."""
    width, separator = len(header.names), header.separator
    suspects = "\n".join(row for row in rows if row.rstrip(separator).count(separator) >= width)
    return any(any(row.cells[width:]) for row in read_rows(suspects, separator, "The capture"))


def _rejoined(rows: list[str], name: str) -> list[str]:
    """Mends rows whose decimal commas look like separators.

    With a decimal comma, every other comma is inside a number.
    """
    count = rows[0].count(",")
    if any(row.count(",") != count for row in rows):
        raise InputError(f"{name} has decimal commas, and rows of different lengths.")
    data = np.frombuffer("\n".join(rows).encode(), np.uint8).copy()
    data[np.flatnonzero(data == ord(",")).reshape(-1, count)[:, ::2]] = ord(".")
    return data.tobytes().decode().split("\n")
