"""Tasks: what a model's inputs and outputs mean. Each has a file here, named as in the manifest.

A task's file holds the class that ``load`` returns. It is imported only when the task is needed,
so that a board needs only the libraries of the tasks that it runs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Set
from importlib import import_module
from typing import Any, Literal, get_args

from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import TaskName
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.llm.options import LoadOptions

Run = Callable[[dict[str, Array]], dict[str, Array]]


class Task(ABC):
    name: TaskName
    #: Names it in messages, as in "This bundle is an image classifier".
    noun: str
    #: A decoder runs token by token and keeps state. An encoder reads a text of any length at once.
    #: A graph runs once for each input, of a fixed shape.
    form: Literal["decoder", "encoder", "graph"] = "graph"
    #: The parameters of ``edgekit run`` that it takes, besides those that all tasks take.
    run_options: Set[str]

    @abstractmethod
    def load(self, bundle: Bundle, threads: int, options: LoadOptions) -> Any:
        """Returns the object that users call."""

    def refuse_options(self, options: LoadOptions) -> None:
        for name in options.for_language_models:
            raise InputError(f"`{name}=` is for language models, and this is {self.noun}.")


def task_named(name: str) -> Task:
    task: Task = import_module(f"{__name__}.{name.replace('-', '_')}").TASK
    return task


def tasks_of_form(form: str) -> list[Task]:
    return [task for task in map(task_named, get_args(TaskName)) if task.form == form]


def generates_text(name: str) -> bool:
    """Says whether a task's work is counted in tokens, without importing the task's libraries."""
    return name == "text"


def has_known_work(name: str) -> bool:
    """Says whether a task tells what its model does. Plain tensors may stand for any other task."""
    return name != "tensors"


def task_of_loose_file(*, is_text: bool) -> TaskName:
    """A loose file has no manifest, so only a language model's task is known."""
    return "text" if is_text else "tensors"
