"""Showing the stages that the library reports, each with a count and the time left."""

from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from edgekit.cli.command import say

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import TaskID

#: Where there are no bars, a stage that lasts says how far it is this often.
_SILENCE_S = 20


@dataclass
class _Pace:
    """One run through a stage's steps."""

    started_s: float
    done_at_start: int
    done: int

    def described(self, total: int, now_s: float) -> str:
        count, steps = f"{self.done:,} of {total:,}", self.done - self.done_at_start
        if not steps or self.done >= total:
            return count
        left_s = (now_s - self.started_s) / steps * (total - self.done)
        left = f"{left_s / 60:.0f} min" if left_s >= 100 else f"{max(left_s, 1):.0f} s"
        return f"{count}, about {left} left"


class _Paces:
    def __init__(self) -> None:
        self._by_stage: dict[str, _Pace] = {}

    def described(self, stage: str, done: int, total: int) -> str:
        """Notes a report, and returns its count with the time left. A stage can run again."""
        pace, now_s = self._by_stage.get(stage), monotonic()
        if pace is None or done < pace.done or done == 0:
            pace = self._by_stage[stage] = _Pace(now_s, done, done)
        pace.done = done
        return pace.described(total, now_s)


class Lines:
    """Writes a stage's name when it begins, its count after the next step, and more as it lasts."""

    def __init__(self) -> None:
        self._paces = _Paces()
        self._due_s: dict[str, float] = {}

    def show(self, stage: str, done: int, total: int) -> None:
        described = self._paces.described(stage, done, total)
        if stage not in self._due_s:
            self._due_s[stage] = monotonic()
            say(stage)
        elif done and total > 1 and monotonic() >= self._due_s[stage]:
            self._due_s[stage] = monotonic() + _SILENCE_S
            say(f"{stage}: {described}")

    def close(self) -> None:
        """Lines stay where they are."""


class Bars:
    """Draws a bar for each stage, with the time that it has taken."""

    def __init__(self, console: "Console") -> None:
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        name = TextColumn("{task.description}", markup=False)
        columns = name, BarColumn(), TimeElapsedColumn(), TextColumn("{task.fields[count]}")
        self._bars = Progress(*columns, console=console, transient=True, refresh_per_second=2)
        self._paces = _Paces()
        self._tasks: dict[str, TaskID] = {}

    def show(self, stage: str, done: int, total: int) -> None:
        described = self._paces.described(stage, done, total) if total > 1 else ""
        if stage not in self._tasks:
            self._bars.start()  # Not before now: the Hub's client draws its own bars for downloads.
            self._tasks[stage] = self._bars.add_task(stage, total=total, count=described)
        self._bars.update(self._tasks[stage], completed=done, total=total, count=described)

    def close(self) -> None:
        if self._tasks:
            self._bars.stop()
