"""Whether a point or a comma in a table's numbers is a decimal mark, or groups thousands."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from edgekit.errors import InputError

Decimal = Literal["point", "comma"]

_NAMES: dict[str, Decimal] = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}
#: A number in which the mark could group thousands.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[{other}]\d*)?")
    for mark, other in _OTHER.items()
}


@dataclass(frozen=True)
class Notation:
    decimal_mark: str

    def number(self, cell: str) -> float:
        """Reads a number.

        The other mark groups thousands. Raises ``ValueError`` where it cannot.
        """
        cell, grouping = cell.strip(), _OTHER[self.decimal_mark]
        if grouping in cell and not _GROUPED[grouping].fullmatch(cell):
            raise ValueError(cell)
        return float(cell.replace(grouping, "").replace(",", "."))


def notation_of(cells: Iterable[str], said: Decimal | None, separator: str, name: str) -> Notation:
    """Finds the decimal mark from the first cell that can be read in only one way.

    ``said`` is what the user said.
    """
    if said:
        return Notation("." if said == "point" else ",")
    doubtful = ""
    for cell in cells:
        marks = re.findall("[.,]", cell)
        if len(marks) > 1:
            return Notation(_OTHER[marks[0]])
        if marks and not _GROUPED[marks[0]].fullmatch(cell):
            return Notation(marks[0])
        # Only where semicolons separate cells are points known to group thousands.
        if marks == [","] or (marks and separator == ";"):
            doubtful = doubtful or cell
    if doubtful:
        mark = "," if "," in doubtful else "."
        small, large = (Notation(decimal).number(doubtful) for decimal in (mark, _OTHER[mark]))
        raise InputError(
            f"{name}: {doubtful} could be {small:g} or {large:g}. Say which: "
            f"`decimal={_NAMES[mark]!r}` or `decimal={_NAMES[_OTHER[mark]]!r}`."
        )
    return Notation(".")
