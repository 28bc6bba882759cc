"""Saying where a library's text or tokens part from ours."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq


def parting(ours: Sequence[object], theirs: Sequence[object], shown_items: int = 3) -> str:
    start = sum(takewhile(bool, map(eq, ours, theirs)))
    shown = slice(start, start + shown_items)
    return f"from position {start} it has {theirs[shown]!r}, and edgekit {ours[shown]!r}"
