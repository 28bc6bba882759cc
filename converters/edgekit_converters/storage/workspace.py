"""Putting a bundle in place whole or not at all."""

import ctypes
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from edgekit.bundle.folder import MAX_MANIFEST_BYTES
from edgekit.bundle.manifest import MANIFEST_NAME
from edgekit.errors import EdgekitError, InputError
from edgekit.files.text import read_json_object
from edgekit.files.writing import write_error

_WORK_PREFIX = ".edgekit-work-"
_LOCK = "lock"
_LEFT_BY_FILE_BROWSERS = {".DS_Store", "Thumbs.db", "desktop.ini"}
_MANIFEST_START = b'{"format_version":'
_FILE_ENTRY = re.compile(rb'"([^"]+)":\s*\{\s*"size_bytes"')


def check_replaceable(output: Path, written_anew: Set[str] | None = None) -> None:
    """Refuses an output that holds anything of the user's.

    Only nothing, an empty folder, or a bundle with nothing else in it may be replaced.

    A damaged manifest may have lost its list of files. Those that the new bundle writes again
    then count as the old one's. Until ``written_anew`` names them, all are let pass.
    """
    if not output.exists():
        return
    if output.resolve() == Path.cwd():
        raise InputError(
            "A bundle cannot replace the working folder. Give `output=` a folder in it."
        )
    if output.is_dir() and not {path.name for path in output.iterdir()} - _LEFT_BY_FILE_BROWSERS:
        return
    known = _listed_files(output / MANIFEST_NAME)
    if known is None and (salvaged := _salvaged_files(output / MANIFEST_NAME)) is not None:
        if written_anew is None:
            return
        known = salvaged | set(written_anew)
    if known is None:
        raise InputError(
            f"{output} exists and is not a bundle, so it is left alone. Change `output=`."
        )
    for name in sorted(_file_names(output) - known - {MANIFEST_NAME}):
        raise InputError(
            f"{output} also holds {name}, which replacing the bundle would delete. "
            "Move it, or change `output=`."
        )


def _file_names(folder: Path) -> set[str]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {p.relative_to(folder).as_posix() for p in files if p.name not in _LEFT_BY_FILE_BROWSERS}


def _listed_files(manifest: Path) -> set[str] | None:
    with suppress(InputError):
        content = read_json_object(manifest, MAX_MANIFEST_BYTES)
        if "format_version" in content and isinstance(content.get("files"), dict):
            return set(content["files"])
    return None


def _salvaged_files(manifest: Path) -> set[str] | None:
    """Returns the files that a manifest still lists after it was cut short.

    ``None`` if it never was one.
    """
    if not manifest.is_file():
        return None
    with manifest.open("rb") as file:
        content = file.read(MAX_MANIFEST_BYTES).rstrip(b"\0")  # A crash can leave zeros.
    if not _MANIFEST_START.startswith(b"".join(content[:64].split())[: len(_MANIFEST_START)]):
        return None
    return {os.fsdecode(name) for name in _FILE_ENTRY.findall(content)}


@dataclass(frozen=True)
class Workspace:
    output: Path
    bundle: Path
    scratch: Path

    def require_space(self, size_bytes: int) -> None:
        if (free := shutil.disk_usage(self.bundle).free) < size_bytes:
            raise EdgekitError(
                f"The disk that holds {self.output.parent} is too full: this needs about "
                f"{size_bytes / 1e6:,.1f} MB and has {free / 1e6:,.1f} MB. "
                "Free some, or change `output=`."
            )

    def publish(self, *others: "Workspace") -> None:
        """Puts this bundle and any others in their places: all of them, or none."""
        spaces = self, *others
        for space in spaces:
            for path in filter(Path.is_file, space.bundle.rglob("*")):
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
            check_replaceable(space.output, _file_names(space.bundle))
        made = [space.bundle.stat() for space in spaces]
        try:
            for space in spaces:
                _swap(space.bundle, space.output)
        except BaseException:
            for space, folder in zip(spaces, made, strict=True):
                if space.output.exists() and os.path.samestat(space.output.stat(), folder):
                    _swap(space.bundle, space.output)
            raise


@contextmanager
def workspace(output: Path) -> Iterator[Workspace]:
    """Gives a hidden folder beside ``output``. It is removed afterwards, whatever happened."""
    output = output.resolve()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(output.parent)
        work = Path(tempfile.mkdtemp(prefix=_WORK_PREFIX, dir=output.parent))
        try:
            with filelock.FileLock(work / _LOCK):
                space = Workspace(output, work / "bundle", work / "scratch")
                space.bundle.mkdir()
                space.scratch.mkdir()
                yield space
        finally:
            shutil.rmtree(work, ignore_errors=True)
    except OSError as error:
        raise write_error(output, error) from error


def _remove_abandoned(parent: Path) -> None:
    """Removes the work folders of killed conversions: they have begun, and nobody holds
    their lock.
    """
    for begun in parent.glob(f"{_WORK_PREFIX}*/scratch"):
        with suppress(OSError), filelock.FileLock(begun.parent / _LOCK, timeout=0):
            shutil.rmtree(begun.parent)


def _swap(hidden: Path, output: Path) -> None:
    """Swaps two folders, of which one may be missing."""
    if not output.exists():
        hidden.rename(output)
    elif not hidden.exists():
        output.rename(hidden)
    elif not _exchange(hidden, output):
        # The earlier bundle waits outside the work folder, where no clean-up reaches it.
        aside = output.with_name(f"{output.name}.earlier-{os.getpid()}")
        output.rename(aside)
        try:
            hidden.rename(output)
        except BaseException:
            aside.rename(output)
            raise
        aside.rename(hidden)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, where the system and the file system can."""
    swap, working_folder = 2, -100  # RENAME_EXCHANGE or RENAME_SWAP, and AT_FDCWD.
    one, other = os.fsencode(first), os.fsencode(second)
    with suppress(AttributeError):
        if sys.platform == "linux":
            return not ctypes.CDLL(None).renameat2(working_folder, one, working_folder, other, swap)
        if sys.platform == "darwin":
            return not ctypes.CDLL(None).renamex_np(one, other, swap)
    return False
