"""Where the agents keep things on the host."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "edgekit")
    folder = Path(os.environ.get("EDGEKIT_CACHE") or base, name).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder
