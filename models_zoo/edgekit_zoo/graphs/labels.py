"""The names of a model's classes, from any of the files that people keep them in."""

import csv
import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from edgekit._errors import InputError
from edgekit._extras import need
from edgekit._files import read_text

MAX_BYTES = 16 << 20

_HEADER = re.compile(
    r"\W*((class|label|category)[ _]?(id|index|name)?(e?s)?|names?|id|index|idx)\W*", re.I
)
_NUMBERED = re.compile(r"[\"']?(\d{1,7})[\"']?(?:\s*[:,;|=\t]\s*|\s+)(.+)")


def read_labels(given: str | Sequence[str]) -> list[str]:
    """A list, a file, a folder of class folders, ``imagenet``, or names with commas between."""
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


@cache
def imagenet_synsets() -> list[str]:
    """The WordNet ids of the thousand classes, by which their folders go."""
    return list(need("timm.data", "vision").ImageNetInfo().label_names())


def parse_labels(text: str, name: str) -> list[str]:
    if text.lstrip().startswith(("{", "[")):
        try:
            return _from_json(json.loads(text), name)
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{name} is not valid JSON: {error}.") from error
    lines = [line.strip() for line in text.split("\n") if line.strip(' \t,;"')]
    numbered = [_NUMBERED.fullmatch(line) for line in lines]
    first = next((index for index, match in enumerate(numbered) if match), len(lines))
    # Names such as "3 wheeler" begin with a number too, but then not every line does.
    if first <= 3 and len(lines) - first > 1 and all(numbered[first:]):
        pairs = [(match[1], _unquoted(match[2])) for match in numbered if match]
        return _in_order(pairs, name)
    if not lines:
        raise InputError(f"{name} holds no labels.")
    return [_unquoted(line) for line in lines[bool(_HEADER.fullmatch(lines[0])) :]]


def _unquoted(cell: str) -> str:
    cell = cell.rstrip(",;\t ")
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "\"'" and len(cell) < 4096:
        return next(csv.reader([cell], quotechar=cell[0], delimiter="\x1f"))[0].strip()
    return cell


def _from_json(value: Any, name: str) -> list[str]:
    if isinstance(value, dict):
        value = next((value[k] for k in ("id2label", "labels", "classes") if k in value), value)
    if isinstance(value, dict) and value and all(type(v) is int for v in value.values()):
        return _in_order([(str(number), label) for label, number in value.items()], name)
    if isinstance(value, dict):
        # Keras keeps a pair of the WordNet id and the name.
        names = [v[-1] if isinstance(v, list) and v else v for v in value.values()]
        return _in_order(list(zip(value, names, strict=True)), name)
    return _in_order([(str(n), label) for n, label in enumerate(value or ())], name)


def _in_order(pairs: Sequence[tuple[str, Any]], name: str) -> list[str]:
    by_number = {number.lstrip("0") or "0": label for number, label in pairs}
    if not pairs or not all(isinstance(label, str) for _, label in pairs):
        raise InputError(f"{name} must hold one name for each class.")
    for number in map(str, range(len(pairs))):
        if number not in by_number:
            raise InputError(f"{name} has no label for class {number}. Classes count from 0.")
    return [by_number[str(number)] for number in range(len(pairs))]
