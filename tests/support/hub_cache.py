"""A bundle as the Hub's client stores what it has downloaded."""

import hashlib
import os
from pathlib import Path


def in_hub_cache(bundle, cache, shares_blobs=False):
    """Returns the snapshot. Newer clients keep large files in one store for all repositories."""
    repository = cache / "models--someone--model"
    snapshot = repository / "snapshots" / ("0" * 40)

    def link(path, target):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.is_symlink():
            path.symlink_to(os.path.relpath(target, path.parent))

    for file in filter(Path.is_file, bundle.rglob("*")):
        name = hashlib.sha256(file.read_bytes()).hexdigest()
        blob = stored = repository / "blobs" / name
        if shares_blobs and file.suffix != ".json":
            link(blob, stored := cache / "blobs" / name[:2] / name)
        stored.parent.mkdir(parents=True, exist_ok=True)
        stored.write_bytes(file.read_bytes())
        link(snapshot / file.relative_to(bundle), blob)
    return snapshot
