"""What every reader of a one-graph model gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import onnx_ir as ir

from edgekit.bundle.source import Source
from edgekit.bundle.vision import Preprocess, Scores
from edgekit.common.arrays import Array
from edgekit_zoo.vision.library_answers import Library
from edgekit_zoo.vision.open_sizes import OpenSizes
from edgekit_zoo.vision.preprocessing import PartialPreprocess
from edgekit_zoo.vision.proportions import fixed_size_error

ULTRALYTICS = "ultralytics"


@dataclass(frozen=True)
class ReadOptions:
    """Holds what the user adds to a source's name."""

    arch: str | None = None
    random_weights: bool = False
    preprocess: PartialPreprocess = field(default_factory=PartialPreprocess)
    #: The shape of each input, by its name. The only input may go by the empty name.
    shapes: dict[str, list[int]] = field(default_factory=dict)
    open_sizes: OpenSizes = field(default_factory=dict)
    #: Whether the target takes open sizes. If not, they keep the example's.
    keeps_open: bool = True
    #: Use only what is already on this machine.
    offline: bool = False
    #: Leave an ONNX file's float16 as it is.
    keep_types: bool = False
    #: Take arrays, even if an ONNX file says that it is for pictures.
    takes_arrays: bool = False

    def recipe_over(self, own: PartialPreprocess) -> Preprocess:
        """Returns the user's preprocessing, laid over the source's own."""
        return self.for_target(self.preprocess.over(own).settled())

    def for_target(self, recipe: Preprocess) -> Preprocess:
        """Refuses an input that follows its picture, if the target has no open sizes."""
        if self.keeps_open or not recipe.is_proportional:
            return recipe
        if self.random_weights:  # Random weights have no results that stretching could spoil.
            return recipe.uncropped("stretch")
        raise fixed_size_error(recipe, "this kind of bundle has an input of one size")


@dataclass(frozen=True)
class WithExample:
    """A module, and the ``example_inputs`` that its user gave with it."""

    module: Any
    inputs: Any


@dataclass(frozen=True)
class Exported:
    #: The float graph. Its inputs have the shapes of an example.
    model: ir.Model
    #: If it came from another framework, inputs and what that framework gave for each.
    cases: list[tuple[dict[str, Array], dict[str, Array]]] = field(default_factory=list)


@dataclass(frozen=True)
class GraphSource:
    origin: Source
    #: This can take a while.
    export: Callable[[], Exported]
    preprocess: Preprocess | None
    labels: list[str] | None = None
    #: If its library says what turns the output into scores. For one class, softmax is a sigmoid.
    scores: Scores | None = None
    #: If its library says what the output is.
    gives: Literal["classes", "features"] | None = None
    #: If its library says that it is a detector, the layout of its outputs.
    boxes: str | None = None
    #: Inputs that it is known to take, if it takes plain tensors.
    example: dict[str, Array] | None = None
    #: Whether it declares sizes as open, whether or not they are kept so.
    has_open_sizes: bool = False
    #: If its library says that it gives what no task reads: a name for that, such as ``poses``.
    unread: str | None = None
    #: The source's own library, if that can say what a photo should give.
    library: Library | None = None
