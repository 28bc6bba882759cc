"""Tasks: what a model's inputs and outputs mean. Each has a file here, named as in the manifest.

A task's file holds the class that ``load`` returns, the bar that a conversion must pass, how its
outputs are recognised, and how ``eval`` scores them. It is imported only when the task is needed,
so that a board needs only the libraries of the tasks that it runs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args

from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import Port, TaskName
from edgekit.bundle.vision import Meaning
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.llm.options import LoadOptions
from edgekit.vision.distance import Distance

if TYPE_CHECKING:
    from edgekit.vision.evidence import Evidence  # It needs Pillow.

#: A picture, and its right answer in the task's own terms, which is ``None`` if it is not known.
Example = tuple[Any, Any]
Run = Callable[[dict[str, Array]], dict[str, Array]]


@dataclass(frozen=True)
class Bar:
    """Describes how far a converted model may be from its float source. ``None`` sets no limit."""

    max_kl: float | None = None
    #: Of top answers, or of a detector's confident boxes.
    min_agreement: float | None = None
    max_error: float | None = None
    #: In dB.
    min_psnr: float | None = None

    def tightened(self, share: float) -> "Bar":
        """Returns the bar that allows this share of the squared error."""
        return Bar(
            self.max_kl and self.max_kl * share,
            self.min_agreement and 1 - (1 - self.min_agreement) * share,
            self.max_error and self.max_error * share**0.5,
            self.min_psnr and self.min_psnr - 10 * math.log10(share),
        )

    def faults(self, figures: Mapping[str, Any]) -> list[str]:
        """Describes each limit that the figures break. They are named as in a verification."""
        found = []
        for key, name, limit, style, side in (
            ("kl", "KL from float", self.max_kl, ".3g", "above"),
            ("relative_error", "the relative error", self.max_error, ".2%", "above"),
            ("psnr_to_float_db", "the PSNR to float in dB", self.min_psnr, ".1f", "below"),
            *((key, name, self.min_agreement, ".1%", "below") for key, name in _SHARES.items()),
        ):
            figure = figures.get(key)
            if limit is None or (figure is None and key in _SHARES):
                continue
            if figure is None:
                return ["its output is not finite"]
            if figure > limit if side == "above" else figure < limit:
                found.append(f"{name} is {figure:{style}}, {side} {limit:{style}}")
        return found


_SHARES = {
    "top1_agreement": "top-1 agreement",
    "boxes_found": "the share of the float model's confident boxes that it finds",
    "boxes_confirmed": "the share of its confident boxes that the float model finds",
}


class Tally(Protocol):
    """Scores one model against the right answers."""

    def add(self, picture: Any, answer: Any, outputs: dict[str, Array], run: Run) -> None:
        """``outputs`` are the model's for the picture, and ``run`` gives others."""

    def figures(self) -> dict[str, float]: ...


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
    #: The recipe keys with which a user describes this task's outputs.
    claims: Set[str] = frozenset()

    @abstractmethod
    def load(self, bundle: Bundle, threads: int, options: LoadOptions) -> Any:
        """Returns the object that users call."""

    def refuse_options(self, options: LoadOptions) -> None:
        for name in options.for_language_models:
            raise InputError(f"`{name}=` is for language models, and this is {self.noun}.")

    def recognise(self, evidence: "Evidence") -> Meaning | None:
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


def task_named(name: str) -> Task:
    task: Task = import_module(f"{__name__}.{name.replace('-', '_')}").TASK
    return task


def tasks_of_form(form: str) -> list[Task]:
    return [task for task in map(task_named, get_args(TaskName)) if task.form == form]
