"""Listing and copying the files of a folder."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from edgekit.errors import InputError


def files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        return [path]
    files: list[Path] = []
    visited = set()
    for folder, inner, names in os.walk(path, followlinks=True):
        if (real := Path(folder).resolve()) in visited:
            inner.clear()
            continue
        visited.add(real)
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__MACOSX")))
        files += filter(Path.is_file, (Path(folder, name) for name in sorted(names)))
    return files


def link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def data_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Returns the files under a folder that have one of these suffixes and are not hidden."""
    return sorted(p for p in folder.rglob("[!.]*") if p.suffix.lower() in suffixes and p.is_file())
