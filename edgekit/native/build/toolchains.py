"""Finding Rust for a target: the user's own, or else a pinned one from conda-forge."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from edgekit.common.plugins import need
from edgekit.errors import EdgekitError

#: conda-forge has this version's standard library for every platform but Windows on Arm.
_PINNED = "1.93.1"
#: This is ``rust-version`` in the crate's Cargo.toml.
_OLDEST = (1, 88)


@dataclass(frozen=True)
class Toolchain:
    cargo: str
    variables: dict[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def toolchain_for(triple: str, cache: Path) -> Toolchain:
    return _users_toolchain(triple) or _fetched_toolchain(triple, cache)


def _users_toolchain(triple: str) -> Toolchain | None:
    cargo, rustc = shutil.which("cargo"), shutil.which("rustc")
    if not (cargo and rustc):
        return None
    version, folder = (
        subprocess.run([rustc, *question], capture_output=True, text=True).stdout.strip()
        for question in (["--version"], ["--print", "target-libdir", "--target", triple])
    )
    if not (folder and any(Path(folder).glob("libstd-*"))):
        return None
    major, minor, *_ = version.split()[1].split(".")
    return Toolchain(cargo) if (int(major), int(minor)) >= _OLDEST else None


def _fetched_toolchain(triple: str, cache: Path) -> Toolchain:
    compiler, standard = (cache / _PINNED / name for name in ("compiler", triple))
    if not (compiler / "whole").exists() or not (standard / "whole").exists():
        say(
            f"No Cargo here has the target {triple}, so Rust {_PINNED} is fetched from conda-forge "
            f"into {compiler.parent}. To use your own, run: rustup target add {triple}"
        )
        _fetch(compiler, standard, triple, cache)
    programs = next(compiler.glob("**/bin/rustc*")).parent
    variables = {"PATH": f"{programs}{os.pathsep}{os.environ.get('PATH', '')}"}
    for linker in programs.glob("*-conda-linux-gnu-gcc"):  # On Linux, the package brings a linker.
        host = f"{linker.name.partition('-')[0].upper()}_UNKNOWN_LINUX_GNU"
        variables[f"CARGO_TARGET_{host}_LINKER"] = str(linker)
    sysroot = next(standard.glob(f"**/lib/rustlib/{triple}")).parents[2]
    return Toolchain(str(programs / "cargo"), variables, (f"--sysroot={sysroot}",))


def _fetch(compiler: Path, standard: Path, triple: str, cache: Path) -> None:
    rattler = need("rattler", "devices")
    gateway, channels = rattler.Gateway(cache_dir=cache / "index"), ["conda-forge"]

    async def install(records: list[Any], prefix: Path) -> None:
        await rattler.install(records, prefix, cache / "packages", show_progress=False)
        (prefix / "whole").touch()

    async def install_both() -> None:
        # A target's library is the same on every host, so one that is marked for another serves.
        wanted = [f"rust-std-{triple} =={_PINNED}"]
        [found] = await gateway.query(channels, ["noarch"], wanted, recursive=False)
        if not found:
            raise LookupError("it has no such package")
        await install(found[:1], standard)
        wanted, machine = [f"rust =={_PINNED}"], rattler.VirtualPackage.detect()
        await install(
            await rattler.solve(channels, wanted, gateway, virtual_packages=machine), compiler
        )

    try:
        with ThreadPoolExecutor(1) as pool:  # The caller's thread may run a loop of its own.
            pool.submit(import_module("asyncio").run, install_both()).result()
    except Exception as error:  # rattler's errors have no base class of their own.
        raise EdgekitError(
            f"Rust {_PINNED} for {triple} could not be fetched from conda-forge: {error}\n"
            f"Install Rust with rustup, and run: rustup target add {triple}"
        ) from error
