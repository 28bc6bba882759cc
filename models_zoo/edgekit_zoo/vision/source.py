"""What every reader of a one-graph model gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import onnx_ir as ir

from edgekit.bundle.manifest import Source
from edgekit.bundle.vision import Preprocess
from edgekit.common.arrays import Array
from edgekit_zoo.vision.preprocessing import PartialPreprocess


@dataclass(frozen=True)
class ReadOptions:
    """Holds what the user adds to a source's name."""

    arch: str | None = None
    random_weights: bool = False
    preprocess: PartialPreprocess = field(default_factory=PartialPreprocess)
    #: The shape of each input, by its name. The only input may go by the empty name.
    shapes: dict[str, list[int]] = field(default_factory=dict)
    #: Use only what is already on this machine.
    offline: bool = False
    #: Leave an ONNX file's float16 as it is.
    keep_types: bool = False


@dataclass(frozen=True)
class Exported:
    #: The float graph, with fixed input shapes.
    model: ir.Model
    #: If it came from another framework, inputs and what that framework gave for them.
    inputs: dict[str, Array] | None = None
    outputs: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class GraphSource:
    origin: Source
    #: This can take a while.
    export: Callable[[], Exported]
    preprocess: Preprocess | None
    labels: list[str] | None = None
    #: If the source says that its classes do not exclude each other.
    scores: Literal["sigmoid"] | None = None
    #: If its library says what the output is.
    gives: Literal["classes", "features"] | None = None
