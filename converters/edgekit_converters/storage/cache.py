"""Work that conversions share, kept under a hash of everything that it depends on."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import edgekit_converters
import edgekit_zoo
from edgekit.files.text import digest_of, sha256_of
from edgekit.version import tool_versions
from edgekit_zoo.files.folders import link_or_copy

SECTION = "conversions"
MAX_BYTES = 20 * 10**9

_RECORD = "entry.json"


@dataclass(frozen=True)
class Entry:
    folder: Path
    what: str
    size_bytes: int
    used_unix_s: float


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def entries(root: Path) -> list[Entry]:
    """Lists the cache's entries, the most recently used first."""
    found = []
    for record in root.glob(f"*/{_RECORD}"):
        with suppress(OSError, ValueError, KeyError):  # Another process may be removing it.
            what, used = json.loads(record.read_bytes())["what"], record.stat().st_mtime
            found.append(Entry(record.parent, what, size_of(record.parent), used))
    return sorted(found, key=lambda entry: -entry.used_unix_s)


@cache
def _our_code() -> str:
    """Hashes the converters' code, as two checkouts can have the same version."""
    roots = (Path(package.__path__[0]) for package in (edgekit_converters, edgekit_zoo))
    files = (f for root in roots for f in sorted(root.rglob("*.py")))
    return hashlib.sha256(b"".join(f.read_bytes() for f in files)).hexdigest()


def _link_files(source: Path, destination: Path) -> None:
    shutil.copytree(source, destination, copy_function=link_or_copy, dirs_exist_ok=True)


@dataclass(frozen=True)
class Cache:
    """Keeps work between conversions, and never fails one.

    What cannot be read is made again, or is not kept.
    """

    root: Path | None
    #: Whether it is the user's own, and so outlasts this command.
    is_lasting: bool = False

    def fill(self, folder: Path, what: str, key: object, make: Callable[[], None]) -> None:
        """Gives the new ``folder`` the files that ``make`` would write into it.

        Nothing may change them afterwards. The ``repr`` of ``key`` must tell all that they need.
        """
        folder.mkdir()
        if self.root is None:
            return make()
        entry = self.root / digest_of(repr(key), tool_versions(), _our_code())[:32]
        if not _restore(entry, folder):
            make()
            with suppress(OSError):
                _keep(folder, entry, what)
        return None


def _restore(entry: Path, folder: Path) -> bool:
    with suppress(OSError, ValueError, KeyError):
        _link_files(entry, folder)
        hashes = json.loads((folder / _RECORD).read_bytes())["files"]
        if all(sha256_of(folder / name) == digest for name, digest in hashes.items()):
            (entry / _RECORD).touch()
            return True
    shutil.rmtree(entry, ignore_errors=True)
    shutil.rmtree(folder)
    folder.mkdir()
    return False


def _keep(folder: Path, entry: Path, what: str) -> None:
    root, size_bytes = entry.parent, size_of(folder)
    root.mkdir(parents=True, exist_ok=True)
    if size_bytes > min(MAX_BYTES, shutil.disk_usage(root).free // 4):
        return
    for other in entries(root):
        if (size_bytes := size_bytes + other.size_bytes) > MAX_BYTES:
            shutil.rmtree(other.folder, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=root) as parent:
        _link_files(folder, new := Path(parent, "entry"))
        hashes = {path.name: sha256_of(path) for path in folder.iterdir()}
        (new / _RECORD).write_text(json.dumps({"what": what, "files": hashes}), encoding="utf-8")
        new.rename(entry)
