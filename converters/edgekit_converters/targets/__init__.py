"""What a target declares. Each target is one file or folder, and one entry point."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from edgekit._bundle.manifest import Layer, Method, Part, Step
from edgekit._errors import InputError
from edgekit_converters.graphs.backend import GraphBackend
from edgekit_converters.recipe import Recipe
from edgekit_converters.text.schemes import Job
from edgekit_converters.text.sensitivity import Scheme
from edgekit_converters.text.verification import Execute, execute_here
from edgekit_zoo.spec import DecoderSpec


@dataclass(frozen=True)
class Cell:
    """A task and a quantization that a target supports, and how the result is verified."""

    task: str
    quant: str
    method: Method


@dataclass(frozen=True)
class Compiled:
    parts: list[Part]
    plans: dict[str, list[Step]]
    requires: list[str]
    layers: list[Layer]
    #: For the verification record: what runs where.
    scope: str | None = None


def _takes_no_soc(recipe: Recipe) -> None:
    if recipe.soc:
        raise InputError(f"The {recipe.target} target is not for one chip, and takes no --soc.")


@dataclass(frozen=True)
class Target:
    name: str
    #: The first cell of a task is its default.
    cells: tuple[Cell, ...]
    default_chunk: int
    #: Raises ``InputError`` for a model that the target cannot serve, before any work.
    check: Callable[[DecoderSpec], None]
    #: Writes the parts into the folder.
    compile: Callable[[Job, Scheme, Path], Compiled]
    #: Raises ``InputError`` for options or an installation that it cannot work with.
    check_recipe: Callable[[Recipe], None] = _takes_no_soc
    execute: Execute = execute_here
    #: Those that the parts of its bundles name.
    runtimes: tuple[str, ...] = ("onnxruntime",)
    #: For the tasks other than text.
    graphs: GraphBackend | None = None

    def cell(self, task: str | None, quant: str | None) -> Cell:
        """Without a task, any will do."""
        cells = [cell for cell in self.cells if task in (None, cell.task)]
        if not cells:
            tasks = " and ".join(dict.fromkeys(cell.task for cell in self.cells))
            raise InputError(f"The {self.name} target is for {tasks} models, not {task}.")
        for cell in cells:
            if quant in (None, cell.quant):
                return cell
        use = f" for {task}" if task else ""
        raise InputError(
            f"The {self.name} target has no quantization {quant!r}{use}. "
            f"It has {', '.join(dict.fromkeys(cell.quant for cell in cells))}."
        )
