"""Where edgekit keeps what it can make again."""

import os
from pathlib import Path


def cache_root() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "edgekit")
    return Path(os.environ.get("EDGEKIT_CACHE") or base).expanduser().absolute()


def cache_folder(name: str) -> Path:
    (folder := cache_root() / name).mkdir(parents=True, exist_ok=True)
    return folder
