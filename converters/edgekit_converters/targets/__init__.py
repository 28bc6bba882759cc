"""What a target declares. Each target is one file or folder, and one entry point."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edgekit._bundle.manifest import Layer, Method, Part, Step
from edgekit._errors import InputError
from edgekit._plugins import load_plugin, registered
from edgekit_converters.graphs.backend import GraphBackend
from edgekit_converters.recipe import TARGET_KEYS, Recipe
from edgekit_converters.text.schemes import SCHEMES, Job
from edgekit_converters.text.sensitivity import Scheme
from edgekit_converters.text.verification import Execute
from edgekit_zoo.spec import DecoderSpec

GRAPH_TASKS = ("classification", "segmentation", "tensors")


@dataclass(frozen=True)
class Cell:
    """A task and a quantization that a target supports."""

    task: str
    quant: str
    #: How the result is verified on Linux without an accelerator.
    method: Method


def cells(method: Method, *, text: Iterable[str] = (), graphs: Iterable[str] = ()) -> list[Cell]:
    pairs = [("text", quant) for quant in text] + [(t, q) for t in GRAPH_TASKS for q in graphs]
    return [Cell(task, quant, method) for task, quant in pairs]


@dataclass(frozen=True)
class Compiled:
    parts: list[Part]
    plans: dict[str, list[Step]]
    requires: list[str]
    layers: list[Layer]
    #: For the verification record: what runs where.
    scope: str | None = None
    kv_dtype: str = "float32"
    #: The parts serve no longer context than the one that they were compiled for.
    fixed_context: bool = False

    def with_encoder(self, part: Part, layers: list[Layer]) -> "Compiled":
        return replace(
            self,
            parts=[*self.parts, part],
            plans={**self.plans, "encode_tile": [Step(name=part.name, part=part.name)]},
            requires=[*self.requires, "image-tiles"],
            layers=[*layers, *self.layers],
        )


@dataclass(frozen=True)
class TextBackend:
    """What a target does for language models."""

    #: Writes the parts into the folder.
    compile: Callable[[Job, Scheme, Path], Compiled]
    #: Raises ``InputError`` for a model that the target cannot serve, before any work.
    check: Callable[[DecoderSpec], None] = lambda spec: None
    schemes: Mapping[str, Callable[[Job], Scheme]] = field(default_factory=lambda: SCHEMES)
    #: Of recipe keys.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    #: Recipe keys that its formats leave no choice in.
    idle: Set[str] = frozenset()
    #: Adds a vision-language model's picture encoder.
    add_encoder: Callable[[Compiled, Job, Path], Compiled] | None = None
    #: Its runtime has its own layers, so a pass must fold wholly into the weights.
    own_layers: bool = False
    #: Without sliding windows, the context ends where the narrowest would begin to slide.
    slides: bool = True
    has_int8_cache: bool = False
    #: For a runtime that is very slow on a CPU: there, verification stops after this many.
    macs_to_verify: float = float("inf")
    execute: Execute | None = None


@dataclass(frozen=True)
class Target:
    name: str
    #: The devices that it is for, and the file that an app takes from the bundle.
    devices: str
    file: str
    #: The first cell of a task is its default.
    cells: list[Cell]
    text: TextBackend | None = None
    graphs: GraphBackend | None = None
    #: Those that the parts of its bundles name.
    runtimes: tuple[str, ...] = ("onnxruntime",)
    #: The modules that its extra, which has the target's name, installs.
    modules: tuple[str, ...] = ()
    #: If set, verification runs in a contained process, and errors call it this.
    toolchain: str | None = None
    #: Those of ``TARGET_KEYS`` that it takes, with their choices. ``None`` may be one.
    choices: Mapping[str, tuple[str | None, ...]] = field(default_factory=dict)

    @property
    def is_installed(self) -> bool:
        return all(map(find_spec, self.modules))

    def check_recipe(self, recipe: Recipe) -> None:
        for key in TARGET_KEYS:
            given, allowed = getattr(recipe, key), self.choices.get(key, (None,))
            if given in allowed:
                continue
            if allowed == (None,):
                raise InputError(f"The {self.name} target takes no --{key}.")
            problem = f"has no --{key} {given!r}" if given else f"needs --{key}"
            known = ", ".join(filter(None, allowed))
            raise InputError(f"The {self.name} target {problem}. The known ones are {known}.")
        if not self.is_installed:
            raise InputError(
                f"The {self.name} target needs its toolchain, on Python 3.11 or later. "
                f"In edgekit's folder, run: pip install '.[{self.name}]'"
            )

    def quants(self, task: str | None) -> list[str]:
        return list(dict.fromkeys(c.quant for c in self.cells if task in (None, c.task)))

    def cell(self, task: str | None, quant: str | None) -> Cell:
        """Without a task, any will do."""
        for cell in self.cells:
            if task in (None, cell.task) and quant in (None, cell.quant):
                return cell
        if own := self.quants(task):
            use = f" for {task}" if task else ""
            problem = f"has no quantization {quant!r}{use}. It has {', '.join(own)}."
            others = "".join(
                _able(t, quant) for t in ([task] if task else ["text", GRAPH_TASKS[0]])
            )
        else:
            tasks = list(dict.fromkeys(cell.task for cell in self.cells))
            kinds = {("text",): "language models", GRAPH_TASKS: "vision models"}
            kind = kinds.get(tuple(tasks), " and ".join(tasks))
            problem, others = f"is for {kind}, not {task}.", _able(task, None)
        raise InputError(f"The {self.name} target {problem}{others}")


def _able(task: str | None, quant: str | None) -> str:
    names = [t.name for t in all_targets() if any(quant in (None, q) for q in t.quants(task))]
    wish = f" with {quant}" if quant else ""
    return f" Targets{wish} for {task}: {', '.join(names)}." if names else ""


def all_targets() -> list[Target]:
    return [load_plugin("target", name) for name in registered("target")]
