"""Captures of a Monsoon or a Nordic PPK2. They are long, so they are read in pieces."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit._arrays import Array
from edgekit._errors import InputError
from edgekit._files import open_text

MAX_ROWS = 200_000_000

#: A line with a column of times and one of current or power. The group is its separator.
HEADER = re.compile(
    r"(?im)^(?=.*\btime(?:stamp)? ?\(m?s\))(?=.*\((?:[mu\xb5]?A|m?W)\))[^,;\t\n]*([,;\t])"
)

_PIECE = 4 << 20
_MOST_TITLE_ROWS = 20
_SI = {"m": 1e-3, "u": 1e-6, "\xb5": 1e-6, "": 1.0}


@dataclass(frozen=True)
class Capture:
    kind: str
    times_s: Array
    #: Each is ``None`` if the file does not give it.
    amps: Array | None
    watts: Array | None


def read_capture(path: Path) -> Capture:
    with open_text(path) as file:
        for line_number in range(1, _MOST_TITLE_ROWS + 2):  # noqa: B007
            if header := HEADER.match(line := file.readline(_PIECE)):
                break
        else:
            raise InputError(f"{path} has no header of a Monsoon or a PPK2.")
        names = [
            name.strip(' "').lower() for name in line.strip().rstrip(header[1]).split(header[1])
        ]
        columns = _columns(names)
        clock = next(n for n, name in enumerate(names) if re.search(r"\btime.*\(m?s\)", name))
        used = [clock, *(index for index, _ in columns.values())]
        pieces, rows = [], 0
        for text in _whole_lines(file):
            pieces.append(_numbers(text, header[1], len(names), used, f"{path}", line_number))
            line_number += text.count("\n")
            if (rows := rows + len(pieces[-1])) > MAX_ROWS:
                raise InputError(f"{path} has more than {MAX_ROWS:,} rows. Export a part of it.")
    if not rows or not columns.keys() & {"a", "w"}:
        raise InputError(f"{path} has no samples of the main current or power.")
    table = np.concatenate(pieces)
    del pieces
    values = {
        unit: table[:, n] * factor for n, (unit, (_, factor)) in enumerate(columns.items(), 1)
    }
    in_seconds = "(s)" in names[clock] or "main(ma)" in names  # PyMonsoon's header is wrong.
    times_s = table[:, 0] * (1 if in_seconds else 1e-3)
    if (backwards := np.flatnonzero(np.diff(times_s) < 0)).size:
        raise InputError(f"{path}: time goes back after sample {backwards[0] + 1}.")
    watts = values["a"] * values["v"] if values.keys() == {"a", "v"} else values.get("w")
    return Capture(
        "ppk2" if names[clock].startswith("timestamp") else "monsoon",
        times_s,
        values.get("a"),
        watts,
    )


def _columns(names: list[str]) -> dict[str, tuple[int, float]]:
    """For amperes, watts and volts: the main channel's column, and its factor."""
    columns: dict[str, tuple[int, float]] = {}
    for index, name in enumerate(names):
        unit = re.search(r"\(([mu\xb5]?)([awv])\)", name)
        if unit and not re.search(r"\b(min|max|usb|aux)", name):
            columns.setdefault(unit[2], (index, _SI[unit[1]]))
    return columns


def _whole_lines(file: io.TextIOWrapper) -> Iterator[str]:
    while text := file.read(_PIECE):
        yield text + file.readline(_PIECE)


def _numbers(
    text: str, separator: str, width: int, used: list[int], name: str, before: int
) -> Array:
    lines = text.split("\n")
    # A capture that was cut off ends in the middle of a row.
    if len(lines) > 1 and lines[-1].count(separator) < lines[-2].count(separator):
        lines.pop()
    rows = [line for line in lines if line.strip(f'{separator}" ')]
    if not rows:
        return np.empty((0, len(used)))
    if separator != "," or '"' in rows[0]:
        rows = [
            re.sub(r'("-?\d+),', r"\1.", r) if separator == "," else r.replace(",", ".")
            for r in rows
        ]
    elif rows[0].rstrip(",").count(",") == 2 * width - 1:
        rows = _rejoined(rows, name)

    def parse(some: list[str]) -> Array:
        values = np.loadtxt(
            some, delimiter=separator, usecols=used, quotechar='"', ndmin=2, comments=None
        )
        if not np.isfinite(values).all():
            raise ValueError
        return values

    try:
        return parse(rows)
    except ValueError:
        places = [n for n, line in enumerate(lines, before + 1) if line.strip(f'{separator}" ')]
        for place, row in zip(places, rows, strict=True):
            try:
                parse([row])
            except ValueError as error:
                raise InputError(f"{name}, line {place}: {row[:60]!r} is not a sample.") from error
        raise


def _rejoined(rows: list[str], name: str) -> list[str]:
    """With a decimal comma, every other comma is inside a number."""
    count = rows[0].count(",")
    if any(row.count(",") != count for row in rows):
        raise InputError(f"{name} has decimal commas, and rows of different lengths.")
    data = np.frombuffer("\n".join(rows).encode(), np.uint8).copy()
    data[np.flatnonzero(data == ord(",")).reshape(-1, count)[:, ::2]] = ord(".")
    return data.tobytes().decode().split("\n")
