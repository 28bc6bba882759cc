"""How much text a pattern or a rule demands, which llguidance's own limits do not cover.

The library spells out all forced text at once, so a few nested counts would hold it up for hours.
Its work on a run of optional pieces grows with the square of their number.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

MOST_DEMANDED, MOST_OPTIONAL = 1 << 18, 1000

#: A count in Lark or in a regular expression. Its group has the least number of times, if any.
COUNT = r"[*+?]|\{\s*(?=[0-9,])(?P<least>[0-9]*)[0-9,\s]*\}"
_IN_REGEX = re.compile(
    rf"""(?P<count>{COUNT})\?? | (?P<empty>\(\?[a-zA-Z-]*\)|[$^]|\\[AzZbB])
    | (?P<mark>[()|])(?:(?<=\()\?(?:[a-zA-Z-]*:|<?[=!]|P?<\w+>))?
    | \[\^?\]?(?:\\.|\[:\^?[a-z]+:\]|[^]\\])*\]?
    | \\[pPxu]\{{[^}}]*\}}? | \\(?:x..|u.{{4}}|U.{{8}}|.) | .""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Size:
    #: The length of the shortest text that an expression matches, or less.
    characters: float = 0
    #: For an expression that may match nothing, how many optional pieces it has in a row.
    optional: int = 0


@dataclass(frozen=True)
class Count:
    """The piece before a count comes at least this many times."""

    least: int


#: A part of an expression. A string is a bracket, or one of the operators ``|``, ``&`` and ``~``.
Piece = Size | Count | str


def count_of(sign: str, least: str | None) -> Count:
    """Takes a match of ``COUNT``, and its group."""
    return Count(int(least.lstrip("0")[:12] or 0) if least else int(sign.startswith("+")))


class Measure:
    """Measures expressions, and keeps the greatest figures that any part of them has."""

    def __init__(self) -> None:
        self.most_demanded: float = 0
        self.most_optional = 0

    def fault(self) -> str:
        if self.most_demanded > MOST_DEMANDED:
            return f"a part of it never ends, or needs more than {MOST_DEMANDED:,} characters"
        if self.most_optional > MOST_OPTIONAL:
            return f"it has more than {MOST_OPTIONAL:,} optional pieces in a row"
        return ""

    def of(self, pieces: Iterable[Piece]) -> Size:
        """Takes any pieces at all, as the library names the faults of their syntax later."""
        groups: list[list[Size | str]] = [[]]
        for piece in pieces:
            group = groups[-1]
            if isinstance(piece, Count):
                if group and isinstance(last := group[-1], Size):
                    characters = piece.least and last.characters * piece.least
                    group[-1] = Size(characters, max(last.optional, 1))
            elif piece == "(":
                groups.append([])
            elif piece != ")":
                group.append(piece)
            elif len(groups) > 1:
                groups.pop()
                groups[-1].append(self._of_group(group))
        return self._of_group(groups[0])

    def _of_group(self, group: list[Size | str]) -> Size:
        choices = [
            max(map(self._of_sequence, _split(choice, "&")), key=lambda size: size.characters)
            for choice in _split(group, "|")
        ]
        return Size(min(c.characters for c in choices), max(1, *(c.optional for c in choices)))

    def _of_sequence(self, sequence: list[Size | str]) -> Size:
        characters, optional = 0.0, 0
        for before, size in zip(["", *sequence], sequence, strict=False):
            if isinstance(size, Size) and before != "~":
                characters += size.characters
                optional = 0 if size.characters else optional + size.optional
                self.most_optional = max(self.most_optional, optional)
        self.most_demanded = max(self.most_demanded, characters)
        return Size(characters, 0 if characters else optional)


def _split(group: list[Size | str], operator: str) -> list[list[Size | str]]:
    parts: list[list[Size | str]] = [[]]
    for piece in group:
        if isinstance(piece, str) and piece == operator:
            parts.append([])
        else:
            parts[-1].append(piece)
    return parts


@lru_cache(maxsize=256)
def of_regex(pattern: str) -> tuple[Size, str]:
    """Returns a regular expression's size, and the limit that it is past, if any."""
    measure = Measure()
    return measure.of(_pieces_of(pattern)), measure.fault()


def _pieces_of(pattern: str) -> Iterator[Piece]:
    one = Size(1)
    for found in _IN_REGEX.finditer(pattern):
        if found["count"]:
            yield count_of(found["count"], found["least"])
        elif not found["empty"]:
            yield found["mark"] or one
