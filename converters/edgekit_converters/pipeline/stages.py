"""The stages of a conversion. Each takes what the one before it gave, and changes nothing else."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from edgekit.bundle.embedding import EmbeddingRecord
from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import MANIFEST_NAME, Draft, FileEntry, Manifest, Split, TaskName
from edgekit.bundle.source import Source
from edgekit.bundle.text import Text
from edgekit.bundle.verification import Harm, Reference, Verification
from edgekit.bundle.vision import Boxes, Classes, PictureOutput, Preprocess, Probe
from edgekit.files.text import sha256_of
from edgekit.version import tool_versions
from edgekit_converters.storage.cache import Cache
from edgekit_converters.storage.workspace import Workspace
from edgekit_converters.targets import Compiled
from edgekit_converters.verification.verifier import Verifier
from edgekit_zoo.origins.provenance import for_a_bundle

_Transformed = TypeVar("_Transformed")
_Quantized = TypeVar("_Quantized")


@dataclass(frozen=True)
class Verified:
    """Holds the keys of the manifest that depend on the kind of model."""

    task: TaskName
    source: Source
    recipe: dict[str, Any]
    verification: Verification
    text: Text | None = None
    reference: Reference | None = None
    preprocess: Preprocess | None = None
    classes: Classes | None = None
    boxes: Boxes | None = None
    picture_output: PictureOutput | None = None
    features: bool = False
    split: Split | None = None
    probe: Probe | None = None
    equalisation: str | None = None
    embedding: EmbeddingRecord | None = None
    draft: Draft | None = None
    #: No key, but what finds the ``worst_layers`` of a model that failed. That can take minutes.
    blame: Callable[[], list[Harm]] | None = None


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


def write_manifest(
    folder: Path, compiled: Compiled, verifier: Verifier, verified: Verified
) -> Bundle:
    manifest = Manifest(
        requires=compiled.requires,
        target=verifier.target.name,
        quant=verified.recipe["quant"],
        files=_list_files(folder),
        parts=verifier.recorded(folder, compiled.parts),
        plans=compiled.plans,
        layers=compiled.layers,
        stock_runner=compiled.stock_runner,
        tools=tool_versions(),
        **vars(verified) | {"source": for_a_bundle(verified.source)},
    )
    (folder / MANIFEST_NAME).write_text(manifest.model_dump_json(), encoding="utf-8")
    return Bundle(folder, manifest)


def _list_files(folder: Path) -> dict[str, FileEntry]:
    return {
        path.relative_to(folder).as_posix(): FileEntry(
            size_bytes=path.stat().st_size, sha256=sha256_of(path)
        )
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
