"""The manifest's record of where a model came from."""

import re
from collections.abc import Sequence
from pathlib import Path

from edgekit.bundle.source import Source
from edgekit.errors import InputError
from edgekit.files.text import digest_of, sha256_of
from edgekit_zoo.checkpoints.locate import Location


def combined_sha256(files: Sequence[Path], *hashes: str) -> str:
    return digest_of("".join([*map(sha256_of, files), *hashes]))


def source_at(
    location: Location, architecture: str, files: Sequence[Path], base: Source | None = None
) -> Source:
    return Source(
        kind=location.kind,
        name=location.name,
        revision=location.revision,
        license=_license(location.folder),
        architecture=architecture,
        sha256=combined_sha256(files, *([base.sha256] if base else [])),
        base=base,
    )


def spelled(origin: Source) -> str:
    """Returns the source as a user would name it."""
    return f"{origin.name}@{origin.revision}" if origin.revision else origin.name


def check_same(found: Source, recorded: Source) -> None:
    if found.sha256 != recorded.sha256:
        raise InputError(
            f"{found.name} is not the checkpoint that this bundle was made from: its hash differs."
        )


def _license(folder: Path) -> str | None:
    """Reads the licence from the front matter of the model card."""
    card = folder / "README.md"
    text = card.read_text(encoding="utf-8-sig", errors="replace") if card.is_file() else ""
    front_matter = text.split("---")[1] if text.startswith("---") else ""
    stated = re.search(r"^license:\s*(?:- )?[\"']?([\w.+-]+)", front_matter, re.M)
    return stated[1] if stated else None
