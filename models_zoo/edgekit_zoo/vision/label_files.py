"""Files of class names: a list of lines, a table, JSON, YAML, or what Python prints."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit.files.text import read_text
from edgekit_zoo.files.literals import parse_literal
from edgekit_zoo.files.tables import Row, read_table
from edgekit_zoo.files.yaml_documents import parse_document

_MOST_TITLE_ROWS = 3
#: The keys under which a larger file keeps its names.
_KEYS = ("id2label", "names", "labels", "classes", "class_names", "label2id")
_YAML_KEY = re.compile(rf"(?mi)^(?:{'|'.join(_KEYS)}):\s*(?:#.*\s*)?(?:[\[{{]|- |\S+: )")

#: Headings, as lower-case letters. Of those for names, the first that a table has counts.
_NAME_HEADINGS = (
    *("displayname", "classname", "labelname", "categoryname", "name", "label", "class"),
    *("category", "classnames", "names", "labels", "classes"),
)
_NUMBER_HEADING = re.compile(r"(class|label|category)?(id|index|idx|number|no)?")

_NUMBER = r"(?P<number>\d{1,7})"
#: A mark between a number and a name shows that they are two things. A space does not.
_NUMBERED_LINES = (
    re.compile(rf"[\"']?{_NUMBER}[\"']?(?:(?P<mark>\s*[:=]|[.)]\s|\s-\s)|\s)\s*(?P<name>.+)"),
    re.compile(rf"(?P<name>.*[^\s:=])(?:(?P<mark>\s*[:=])\s*|\s+){_NUMBER}"),
)
_AS_WRITTEN = 'To keep each line as it is written, give `labels=` a JSON list, as in ["a", "b"].'


def parse_labels(text: str, name: str) -> list[str]:
    lines = [line.strip() for line in text.split("\n") if line.strip(' \t,;"')]
    if not lines:
        raise InputError(f"{name} holds no labels.")
    if (structure := _structure(text, lines, name)) is not None:
        return _from_structure(structure, name)
    if table := read_table(text, name, partial(_columns, name)):
        return _from_table(table.layout, table.rows, name)
    lines = list(map(_unquoted, lines))
    for pattern in _NUMBERED_LINES:
        if pairs := _numbered(lines, pattern):
            return _in_order(pairs, name, _AS_WRITTEN)
    has_heading = _letters(lines[0]) in _NAME_HEADINGS and not re.search(r"\d", lines[0])
    return lines[1:] if has_heading else lines


def _structure(text: str, lines: list[str], name: str) -> Any:
    """Parses a list or a mapping, and returns ``None`` if the file is lines or a table."""
    if lines[0].startswith(("{", "[")):
        if len(lines) > 1 and re.match(r"\[[^\]\"',]*\]|\{\w*\}", lines[0]):  # Such as [UNK].
            return None
        if (value := parse_literal(text)) is not None:
            return value
    elif not (
        name.lower().endswith((".yaml", ".yml"))
        or _YAML_KEY.search(text)
        or all(line.startswith(("- ", "#", "---")) for line in lines)
    ):
        return None
    value = parse_document(text, name, holds_names=lambda place: True).values
    return value if isinstance(value, dict | list) and value else None


def _from_structure(value: Any, name: str) -> list[str]:
    if isinstance(value, dict):
        nested = {str(k).lower(): v for k, v in value.items() if isinstance(v, dict | list)}
        value = next((nested[key] for key in _KEYS if key in nested), value)
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        raise InputError(f"{name} must hold one name for each class.")
    # As a number, a name is text only in JSON, which has no other keys.
    named_keys = not all(str(key).isdecimal() for key in value) or all(
        isinstance(key, str) and type(number) is int for key, number in value.items()
    )
    if named_keys:
        return _in_order([(str(number), label) for label, number in value.items()], name)
    # Keras keeps a pair of the WordNet id and the name.
    names = [v[-1] if isinstance(v, list | tuple) and v else v for v in value.values()]
    return _in_order(list(zip(map(str, value), names, strict=True)), name)


@dataclass(frozen=True)
class _Columns:
    #: The rows before the first class.
    skipped: int
    names: int
    numbers: int | None
    #: Whether the names come last, so that separators in them may have gone unquoted.
    names_run_on: bool


def _columns(name: str, rows: list[Row]) -> _Columns | None:
    for start, row in enumerate(rows[: _MOST_TITLE_ROWS + 1]):
        if columns := _headed_columns(row, rows[start + 1 :], start + 1):
            return columns
        below = [_filled(row.cells) for row in rows[start:]]
        widths = set(map(len, below))
        if len(below) < 2 or min(widths) < 2:
            continue
        if all(cells[0].isdecimal() for cells in below):
            if len(widths) == 1 and min(widths) > 2:
                raise InputError(
                    f"{name} has several columns beside its numbers, and any could hold the "
                    "names. Add a header that calls one of them `name`."
                )
            return _Columns(start, 1, 0, names_run_on=True)
        if widths == {2} and all(cells[1].isdecimal() for cells in below):
            return _Columns(start, 0, 1, names_run_on=False)
    return None


def _headed_columns(header: Row, below: list[Row], skipped: int) -> _Columns | None:
    headings = list(map(_letters, _filled(header.cells)))
    if len(headings) < 2 or not below or any(cell.isdecimal() for cell in header.cells):
        return None
    headed = (n for n, heading in enumerate(headings) if _NUMBER_HEADING.fullmatch(heading))
    numeric = [n for n in headed if all(row.cell(n).isdecimal() for row in below)]
    named = [headings.index(known) for known in _NAME_HEADINGS if known in headings]
    # pandas numbers the rows under no heading, which counts only where nothing else does.
    numeric.sort(key=lambda column: (not headings[column], headings[column] == "index"))
    if names := [column for column in named if column not in numeric] or named[:1]:
        numbers = next((column for column in numeric if column != names[0]), None)
        return _Columns(skipped, names[0], numbers, names[0] == len(headings) - 1)
    return None


def _from_table(columns: _Columns, rows: list[Row], name: str) -> list[str]:
    pairs = []
    for place, row in enumerate(rows[columns.skipped :]):
        label = row.cell(columns.names)
        if columns.names_run_on:
            label = ", ".join(_filled(row.cells[columns.names :]))
        if not label:
            raise InputError(f"{name}, line {row.line}: it has no name.")
        number = str(place) if columns.numbers is None else row.cell(columns.numbers)
        pairs.append((number, label))
    return _in_order(pairs, name)


def _numbered(lines: list[str], pattern: re.Pattern[str]) -> list[tuple[str, str]] | None:
    """Returns each line's number and name, unless the numbers are part of the names."""
    matches = list(map(pattern.fullmatch, lines))
    titles = next((place for place, match in enumerate(matches) if match), len(lines))
    found = list(filter(None, matches))
    if titles > _MOST_TITLE_ROWS or len(found) < 2 or titles + len(found) < len(lines):
        return None
    pairs = [(match["number"], _unquoted(match["name"])) for match in found]
    numbers = [int(number) for number, _ in pairs]
    if min(numbers) > 1 or max(numbers) > 2 * len(numbers):  # As in "20 km/h" and "30 km/h".
        return None
    # As in "0 stars" and "1 star", which the numbers alone tell apart.
    [(_, alike)] = Counter(label.lower().removesuffix("s") for _, label in pairs).most_common(1)
    return None if 2 * alike > len(pairs) and not found[0]["mark"] else pairs


def _in_order(pairs: Sequence[tuple[str, Any]], name: str, advice: str = "") -> list[str]:
    by_number = {number.lstrip("0") or "0": label for number, label in pairs}
    if not pairs or not all(type(label) in (str, int) for _, label in pairs):
        raise InputError(f"{name} must hold one name for each class.")
    for number in map(str, range(len(pairs))):
        if number not in by_number:
            problem = f"{name} has no label for class {number}. Classes count from 0."
            raise InputError(f"{problem} {advice}".strip())
    return [str(by_number[str(number)]) for number in range(len(pairs))]


def _letters(heading: str) -> str:
    return re.sub(r"[\W\d_]", "", heading.lower())


def _filled(cells: list[str]) -> list[str]:
    """Returns a row without the empty cells that a spreadsheet pads it with."""
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell), default=0)]


def _unquoted(text: str) -> str:
    text = text.rstrip(",;\t ")
    is_quoted = re.fullmatch(r"""(?:"[^"]*")+|(?:'[^']*')+""", text)
    return text[1:-1].replace(2 * text[0], text[0]).strip() if is_quoted else text


MAX_BYTES = 16 << 20


def read_labels(given: str | Sequence[str]) -> list[str]:
    """Reads a list, a file, a folder of class folders, ``imagenet``, or names with commas
    between.
    """
    if not isinstance(given, str):
        return list(given)
    path = Path(given).expanduser()
    if len(given) < 256 and path.is_dir():  # Sorted, as torchvision's ImageFolder numbers them.
        return sorted(p.name for p in path.iterdir() if p.is_dir() and p.name[0] != ".")
    if given.lower() == "imagenet":
        return imagenet_labels(1000) or []
    if "," in given and not (len(given) < 256 and path.exists()):
        return [name.strip() for name in given.split(",")]
    return parse_labels(read_text(path, MAX_BYTES), given)


def imagenet_labels(count: int) -> list[str] | None:
    data = need("timm.data", "vision")
    if subset := data.infer_imagenet_subset({"num_classes": count}):
        return list(data.ImageNetInfo(subset).label_descriptions())
    return None
