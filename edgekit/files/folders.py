"""Listing the files in a folder of data."""

import os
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
