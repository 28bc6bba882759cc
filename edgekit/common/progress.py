"""Progress of long work. The library reports; the command line decides whether to draw."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")

#: Called with a stage's name, the steps done and the steps in all.
reporter: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("reporter", default=None)


def report(stage: str, done: int, total: int) -> None:
    if listener := reporter.get():
        listener(stage, done, total)


def track(items: Sequence[_Item], stage: str) -> Iterator[_Item]:
    for done, item in enumerate(items):
        report(stage, done, len(items))
        yield item
    report(stage, len(items), len(items))
