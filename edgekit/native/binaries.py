"""The engine's library and the runner for any platform. Each is built once, into the cache."""

from collections.abc import Callable
from pathlib import Path

import filelock

from edgekit.common.host import cache_folder
from edgekit.common.plugins import need
from edgekit.common.progress import report
from edgekit.errors import EdgekitError
from edgekit.native import build
from edgekit.native.binding import LIBRARY_FOLDER


def library_for(platform: str) -> Path:
    name = build.library_name(platform)
    if (installed := LIBRARY_FOLDER / name).exists():
        return installed
    return _built(platform, name, build.build_library, "the engine")


def runner_for(platform: str) -> Path:
    return _built(platform, build.RUNNER, build.build_runner, "the runner")


def _built(platform: str, name: str, make: Callable[[str, Path], Path], what: str) -> Path:
    folder = cache_folder("runner") / f"{platform}-{build.source_digest()}"
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not (folder / name).exists():
            need("ziglang", "devices")
            report(stage := f"Building {what} for {platform}", 0, 1)
            try:
                make(platform, folder)
            except build.BuildError as error:
                raise EdgekitError(str(error)) from error
            report(stage, 1, 1)
    return folder / name
