"""Tasks: what a model's inputs and outputs mean. Each has a file here, named as in the manifest.

A task's file holds the class that ``load`` returns, the bar that a conversion must pass, how its
outputs are recognised, and how ``eval`` scores them. It is imported only when the task is needed,
so that a board needs only the libraries of the tasks that it runs.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args

from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import TaskName
from edgekit.bundle.vision import Classes, Preprocess
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.llm.options import LoadOptions

#: The right answer for a picture: a class, a class for each pixel, or nothing if it is not known.
Answer = int | Array | None


@dataclass(frozen=True)
class Bar:
    """Describes how far a converted model may be from its float source. ``None`` sets no limit."""

    max_kl: float | None = None
    min_agreement: float | None = None
    max_error: float | None = None

    def tightened(self, share: float) -> "Bar":
        """Returns the bar that allows this share of the squared error."""
        return Bar(
            self.max_kl and self.max_kl * share,
            self.min_agreement and 1 - (1 - self.min_agreement) * share,
            self.max_error and self.max_error * share**0.5,
        )

    def faults(
        self, kl: float | None, top1_agreement: float | None, relative_error: float | None
    ) -> list[str]:
        """Describes each limit that the figures break."""
        found = []
        for name, figure, most, style in (
            ("KL from float", kl, self.max_kl, ".3g"),
            ("the relative error", relative_error, self.max_error, ".2%"),
        ):
            if most is not None and figure is None:
                return ["its output is not finite"]
            if most is not None and figure is not None and figure > most:
                found.append(f"{name} is {figure:{style}}, above {most:{style}}")
        if top1_agreement is not None and top1_agreement < (self.min_agreement or 0):
            found.append(f"top-1 agreement is {top1_agreement:.1%}, below {self.min_agreement:.1%}")
        return found


class Task(ABC):
    name: TaskName
    #: Names it in messages, as in "This bundle is an image classifier".
    noun: str
    #: A decoder runs token by token and keeps state. An encoder reads a text of any length at once.
    #: A graph runs once for each input, of a fixed shape.
    form: Literal["decoder", "encoder", "graph"] = "graph"
    #: The bar for each quantization.
    bars: Mapping[str, Bar]
    #: The parameters of ``edgekit run`` that it takes, besides those that all tasks take.
    run_options: Set[str]
    #: The figures of a ``Tally`` that ``eval`` reports, and what a folder needs to give them.
    metrics: Sequence[str] = ()
    answers_needed = ""

    @abstractmethod
    def load(self, bundle: Bundle, threads: int, options: LoadOptions) -> Any:
        """Returns the object that users call."""

    def refuse_options(self, options: LoadOptions) -> None:
        for name in (name for name, value in vars(options).items() if value not in (None, False)):
            raise InputError(f"`{name}=` is for language models, and this is {self.noun}.")

    def class_axes(self, output: Array, pixels: Preprocess, given_axis: int | None) -> list[int]:
        """Returns the axes that could hold the classes, if a picture model's output fits
        this task.
        """
        return []

    def is_plausible(self, outputs: list[Array], classes: Classes, pixels: Preprocess) -> bool:
        """Says whether outputs that fit by their shape mean this task, when nobody has said so.

        Raises ``InputError`` if they could as well mean something else.
        """
        return True

    def preprocessing(self, stated: Preprocess) -> Preprocess:
        return stated

    def examples(
        self, data: Path, classes: Classes, pixels: Preprocess
    ) -> Iterator[tuple[Any, Answer]]:
        """Yields each picture in a user's folder, with its right answer."""
        raise NotImplementedError

    def predicted(self, output: Array, classes: Classes, answer: Array) -> Array:
        """Returns the model's answer, in the shape of the right one."""
        raise NotImplementedError


def task_named(name: str) -> Task:
    task: Task = import_module(f"{__name__}.{name}").TASK
    return task


def tasks_of_form(form: str) -> list[Task]:
    return [task for task in map(task_named, get_args(TaskName)) if task.form == form]
