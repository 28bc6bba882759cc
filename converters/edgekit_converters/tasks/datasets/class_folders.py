"""Pictures with the right answers: a table of labels, or class folders."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from edgekit.bundle.vision import Classes
from edgekit.common.plugins import need
from edgekit.common.units import counted
from edgekit.errors import InputError, warn
from edgekit.files.text import read_text
from edgekit.vision.pictures import is_picture
from edgekit_converters.tasks.datasets.label_table import Labelled, parse_label_table
from edgekit_zoo.files.folders import files_under

_TABLE = "labels.csv"
#: Folders with these names divide a data set, and are no classes.
_DIVISIONS = frozenset(
    {"train", "training", "val", "valid", "validation", "test", "testing", "images", "masks"}
)
_NUMERAL = re.compile(r"([0-9]{1,9})(?:[.,]0+)?")


def pictures_under(path: Path) -> list[Path]:
    files = files_under(path)
    pictures = list(filter(is_picture, files))
    if not pictures:
        raise InputError(f"{path} holds no pictures.")
    known = set(pictures)
    if others := [f for f in files if f not in known and f.suffix.lower() not in (".csv", ".json")]:
        warn(f"Skipped {counted(len(others), 'file')} in {path}, such as {others[0].name}.")
    return pictures


def classified(path: Path, classes: Classes) -> dict[Path, int | None]:
    """Returns each picture's class, which is ``None`` for all if nothing names the classes."""
    if path.is_file() and not is_picture(path):
        return _from_table(path, pictures_under(path.parent), classes, whole=False)
    pictures = pictures_under(path)
    for table in (f for f in sorted(path.glob("*")) if f.name.lower() == _TABLE):
        return _from_table(table, pictures, classes, whole=True)
    loose = [picture for picture in pictures if path in (picture, picture.parent)]
    if len(loose) == len(pictures):
        return dict.fromkeys(pictures)
    if loose:
        raise InputError(f"{loose[0]} is in no class folder, though other pictures are.")
    folders = {picture: picture.relative_to(path).parts[0] for picture in pictures}
    names = sorted(set(folders.values()))
    lookup = _class_finder(classes, _are_labels(names, classes))
    if set(map(plain_name, names)) <= _DIVISIONS and not any(map(lookup, names)):
        raise InputError(
            f"The folders of {path} are parts of a data set, and no classes: {', '.join(names)}. "
            f"Give one of them as --data, such as {path / names[-1]}."
        )
    if not classes.labels and len(names) == max(classes.count, 2) and not any(map(lookup, names)):
        warn("The bundle has no labels, so the folders count in sorted order.")
        return {picture: names.index(name) for picture, name in folders.items()}
    index = {name: _the_one(lookup(name), name, str(path / name), classes) for name in names}
    return {picture: index[name] for picture, name in folders.items()}


def _from_table(
    table: Path, pictures: list[Path], classes: Classes, *, whole: bool
) -> dict[Path, int | None]:
    spellings: dict[str, set[Path]] = defaultdict(set)
    exact = {picture.relative_to(table.parent).as_posix(): picture for picture in pictures}
    for name, picture in exact.items():
        for spelling in (name, picture.name, picture.stem, str(picture.absolute())):
            spellings[folded(spelling)].add(picture)
    rows = parse_label_table(read_text(table), str(table))
    lookup = _class_finder(classes, _holds_names(rows, table, classes))
    found: dict[Path, int | None] = {}
    for row in rows:
        place, name = f"{table}, line {row.line}", row.file.replace("\\", "/").removeprefix("./")
        matches = {exact[name]} if name in exact else spellings[folded(name)]
        if len(matches) != 1:
            problem = "could be several pictures" if matches else "is not a picture"
            raise InputError(f"{place}: {row.file} {problem} in {table.parent}.")
        index = _the_one(lookup(row.label), row.label, place, classes)
        if found.setdefault(min(matches), index) != index:
            raise InputError(f"{place}: {row.file} already has another label.")
    if whole and (unlisted := [picture for picture in pictures if picture not in found]):
        raise InputError(
            f"{table} does not list {len(unlisted)} of the pictures, such as {unlisted[0].name}. "
            "To score only those that it lists, give it as --data."
        )
    return found


def folded(name: str) -> str:
    """Returns a name in one case, and with one spelling of accents. macOS has another."""
    return unicodedata.normalize("NFC", name).casefold()


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", folded(name)).strip()


def _are_labels(names: Collection[str], classes: Classes) -> bool:
    """Says whether the numerals among the names are all labels of the model."""
    return set(filter(_NUMERAL.fullmatch, names)) <= set(classes.labels or ())


def _holds_names(rows: list[Labelled], table: Path, classes: Classes) -> bool:
    """Says whether a table holds labels, and not numbers of classes.

    A model's labels may be numerals themselves, and differ from its classes' numbers.
    """
    names = {row.label for row in rows}
    if rows[0].holds or not _are_labels(names, classes):
        return rows[0].holds == "name"
    by_name, by_number = (_class_finder(classes, numerals) for numerals in (True, False))
    differing = sorted(name for name in names if by_name(name) != by_number(name))
    if differing and all(map(by_number, names)):
        raise InputError(
            f"{table}: {differing[0]} could be the number of a class, or the label of class "
            f"{min(by_name(differing[0]))}. Call the column `class_id` or `class_name`."
        )
    return True


def _class_finder(classes: Classes, numerals_are_labels: bool) -> Callable[[str], set[int]]:
    """Returns a function that finds the classes of a name.

    A whole label wins over one of its synonyms.
    """
    whole: dict[str, set[int]] = defaultdict(set)
    synonyms: dict[str, set[int]] = defaultdict(set)
    first = 1 if classes.count == 1 else 0  # The one output stands for yes.
    for index, label in enumerate(classes.labels or (), first):
        whole[plain_name(label)].add(index)
        for synonym in label.split(","):
            synonyms[plain_name(synonym)].add(index)

    def find(name: str) -> set[int]:
        if not numerals_are_labels and (number := _NUMERAL.fullmatch(name)):
            return {int(number[1])} if int(number[1]) < max(classes.count, 2) else set()
        if named := whole[plain_name(name)] or synonyms[plain_name(name)]:
            return named
        if re.fullmatch(r"n\d{8}", name) and classes.count == 1000 and synonyms["tench"] == {0}:
            with suppress(ValueError):
                return {imagenet_synsets().index(name)}
        return set()

    return find


def _the_one(matches: Iterable[int], name: str, place: str, classes: Classes) -> int:
    if len(found := sorted(matches)) == 1:
        return found[0]
    if found:
        raise InputError(f"{place}: {name!r} could be class {found[0]} or {found[1]}. Use numbers.")
    named = f", or labels such as {classes.labels[0]!r}" if classes.labels else ""
    raise InputError(
        f"{place}: the model has no class {name!r}. "
        f"It has the numbers 0 to {max(classes.count - 1, 1)}{named}."
    )


@cache
def imagenet_synsets() -> list[str]:
    """Returns the WordNet ids of the thousand classes, by which their folders go."""
    return list(need("timm.data", "vision").ImageNetInfo().label_names())
