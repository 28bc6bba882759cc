"""The folder that an app builds against: the C header, the library, and the runner."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from edgekit.bundle.record import BundlePath, Record
from edgekit.errors import InputError
from edgekit.files.schema import validate
from edgekit.files.text import read_json_object, sha256_of
from edgekit.files.writing import FileKind, not_ours, replacing, write_error
from edgekit.native import build
from edgekit.native.build import apple
from edgekit.native.build.binaries import library_for, runner_for

_RECORD = "edgekit-library.json"
# The record says which files are edgekit's own.
_KIND = FileKind("a file of the library", (".json",), mark=None)
_NAMES = {"linux": "libedgekit.so", "windows": "edgekit.dll"}


class _Written(Record):
    platform: str
    build: str
    #: The SHA-256 of each file.
    files: dict[BundlePath, str]


def write_library(platform: str, folder: Path, *, text: bool = False) -> list[Path]:
    """Writes a platform's files, and returns their paths.

    It replaces those that it wrote before, and touches no other file of the folder.
    """
    name = build.host_platform() if platform == "host" else platform
    if name not in build.LIBRARY_PLATFORMS:
        raise InputError(f"The platforms are {', '.join(build.LIBRARY_PLATFORMS)}, and not {name}.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and this writes a folder. Choose another name.")
    earlier, files = _earlier_files(folder), _files_for(name, text)
    hashes = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
    for path in (path for path in files if (folder / path).exists()):
        if path not in earlier and not _has_hash(folder / path, hashes[path]):
            raise not_ours(folder / path, _KIND)
    record = _Written(platform=name, build=build.source_digest(), files=hashes)
    try:
        _write(folder, {**files, _RECORD: record.model_dump_json(indent=2).encode()})
        for path in earlier - files.keys():
            _remove(folder, path)
    except OSError as error:
        raise write_error(folder, error) from error
    return [folder / path for path in files]


def _files_for(platform: str, text: bool) -> dict[str, bytes]:
    system, header = build.PLATFORMS[platform].system, build.SOURCES / "include/edgekit.h"
    library, declarations = library_for(platform, text=text).read_bytes(), header.read_bytes()
    files = {"include/edgekit.h": declarations}
    files[f"lib/{_NAMES.get(system, 'libedgekit.dylib')}"] = library
    if system == "linux":
        files[f"bin/{build.RUNNER}"] = runner_for(platform).read_bytes()
    elif system != "windows":
        files["include/module.modulemap"] = apple.MODULE_MAP
        if system == "ios":
            simulators = (
                library_for(f"ios-{cpu}-simulator", text=text) for cpu in ("arm64", "x86_64")
            )
            framework = apple.for_ios(library, list(map(Path.read_bytes, simulators)), declarations)
        else:
            framework = apple.for_macos(library, declarations, platform.partition("-")[2])
        files |= {f"lib/edgekit.xcframework/{path}": data for path, data in framework.items()}
    return files


def _has_hash(path: Path, sha256: str) -> bool:
    return path.is_file() and sha256_of(path) == sha256


def _earlier_files(folder: Path) -> set[str]:
    """Returns the files that an earlier call wrote, and that nobody has changed since."""
    if not (path := folder / _RECORD).exists():
        return set()
    files = validate(_Written, read_json_object(path), str(path)).files
    inside = (name for name in files if (folder / name).resolve().is_relative_to(folder.resolve()))
    return {name for name in inside if _has_hash(folder / name, files[name])}


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, _KIND) as file:
            file.write(content)
        if path.name.startswith(("libedgekit", build.RUNNER)) or path.name == "edgekit":
            path.chmod(0o755)


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink()
    with suppress(OSError):  # Only folders that are now empty go.
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()
