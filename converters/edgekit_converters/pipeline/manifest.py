"""Writing a bundle's manifest."""

from pathlib import Path

from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import MANIFEST_NAME, FileEntry, Manifest
from edgekit.files.text import sha256_of
from edgekit_converters.pipeline.stages import Verified
from edgekit_converters.targets import Compiled
from edgekit_converters.toolchains.versions import tool_versions
from edgekit_converters.verification.verifier import Verifier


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
        tools=tool_versions(),
        **vars(verified),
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
