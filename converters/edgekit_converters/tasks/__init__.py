"""What conversion and evaluation know of each task. ``edgekit.tasks`` has what runs it.

A graph's task has a file here, named as in the manifest. The file says how the task's outputs are
recognised, how far they are from the float model's, and how ``eval`` scores them.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from edgekit.bundle.manifest import Manifest, Port, TaskName
from edgekit.bundle.vision import Meaning
from edgekit.common.arrays import Array
from edgekit.tasks import Run, task_named, tasks_of_form
from edgekit_converters.tasks.bars import BARS, Bar
from edgekit_converters.tasks.recognising.evidence import Evidence
from edgekit_converters.tasks.scoring.distance import Distance

#: A picture, and its right answer in the task's own terms, which is ``None`` if it is not known.
Example = tuple[Any, Any]


class Tally(Protocol):
    """Scores one model against the right answers."""

    def add(self, picture: Any, answer: Any, outputs: dict[str, Array], run: Run) -> None:
        """``outputs`` are the model's for the picture, and ``run`` gives others."""

    def figures(self) -> dict[str, float]: ...


class GraphTask:
    """The task of a model that is one graph. This base knows only of plain tensors."""

    name: TaskName = "tensors"
    #: The figures of a ``Tally`` that ``eval`` reports, and what a folder needs to give them.
    metrics: Sequence[str] = ()
    answers_needed = ""
    #: The recipe keys with which a user describes this task's outputs.
    claims: Set[str] = frozenset()

    @property
    def noun(self) -> str:
        return task_named(self.name).noun

    @property
    def bars(self) -> Mapping[str, Bar]:
        return BARS[self.name]

    def recognise(self, evidence: Evidence) -> Meaning | None:
        """Returns what a picture model's outputs mean, if they fit this task.

        Raises ``InputError`` if they could be read in several ways.
        """
        return None

    def distance(self, meaning: Meaning) -> Distance:
        return Distance()

    def examples(self, data: Path, meaning: Meaning) -> Iterator[Example]:
        """Yields each picture in a user's folder. Only a task with ``metrics`` has them."""
        raise NotImplementedError

    def tally(self, meaning: Meaning, inputs: Sequence[Port]) -> Tally:
        raise NotImplementedError


def graph_task(name: str) -> GraphTask:
    task: GraphTask = import_module(f"{__name__}.{name.replace('-', '_')}").TASK
    return task


def task_of(manifest: Manifest) -> GraphTask:
    return graph_task("features" if manifest.features else manifest.task)


def graph_tasks() -> list[GraphTask]:
    return [graph_task(task.name) for task in tasks_of_form("graph")]
