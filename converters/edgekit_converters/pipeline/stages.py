"""The stages of a conversion. Each takes what the one before it gave, and changes nothing else."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from edgekit.bundle.manifest import Reference, Source, TaskName, Text, Verification
from edgekit.bundle.vision import Classes, Preprocess, Probe
from edgekit.files.workspace import Workspace
from edgekit_converters.pipeline.cache import Cache
from edgekit_converters.targets import Compiled
from edgekit_converters.verification.verifier import Verifier

_Transformed = TypeVar("_Transformed")
_Quantized = TypeVar("_Quantized")


@dataclass(frozen=True)
class Verified:
    """The keys of the manifest that depend on the kind of model."""

    task: TaskName
    source: Source
    recipe: dict[str, Any]
    verification: Verification
    text: Text | None = None
    reference: Reference | None = None
    preprocess: Preprocess | None = None
    classes: Classes | None = None
    probe: Probe | None = None
    equalisation: str | None = None


class Stages(Protocol[_Transformed, _Quantized]):
    """Making one is the first stage: it reads the source, and refuses what cannot work."""

    def transform(self, work: Workspace, cache: Cache) -> _Transformed:
        """Rewrites the float model without changing what it computes, and gathers the samples."""

    def quantize(self, model: _Transformed) -> _Quantized:
        """Calibrates on the samples, and decides how each layer is stored."""

    def compile(self, model: _Quantized, work: Workspace) -> Compiled:
        """Has the target write its runtime's files."""

    def verify(
        self, model: _Quantized, compiled: Compiled, verifier: Verifier, work: Workspace
    ) -> Verified:
        """Runs those files beside the float source, on inputs that calibration never saw."""
