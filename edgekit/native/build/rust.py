"""Building the crate of text libraries with Cargo."""

import os
import shutil
import subprocess
from pathlib import Path

from edgekit.common.host import cache_root
from edgekit.common.plugins import need
from edgekit.errors import EdgekitError
from edgekit.native.build.compiling import digest_of
from edgekit.native.build.platforms import SOURCES
from edgekit.native.build.toolchains import Toolchain, say, toolchain_for

CRATE = SOURCES / "crate"
_MESSAGE_LINES = 30


def rust_cache() -> Path:
    """Returns the folder of toolchains and of built crates, which all checkouts share."""
    return Path(os.environ.get("EDGEKIT_RUST_CACHE") or cache_root() / "rust").absolute()


def crate_digest() -> str:
    return digest_of([*CRATE.glob("Cargo.*"), *CRATE.glob("src/*.rs")])


def built_crate(triple: str) -> Path:
    """Returns the static library for one of Rust's targets, which is built once."""
    name = "edgekit_text.lib" if triple.endswith("msvc") else "libedgekit_text.a"
    archive = rust_cache() / "built" / f"{triple}-{crate_digest()}" / name
    if archive.exists():
        return archive
    archive.parent.mkdir(parents=True, exist_ok=True)
    with need("filelock", "devices").FileLock(rust_cache() / "lock"):
        if not archive.exists():
            toolchain = toolchain_for(triple, rust_cache())
            say(f"Building the text libraries for {triple}. The first time takes some minutes.")
            output = _run_cargo(toolchain, triple)
            Path(shutil.copy(output / name, archive.with_suffix(".part"))).replace(archive)
    return archive


def _run_cargo(toolchain: Toolchain, triple: str) -> Path:
    target_folder = Path(os.environ.get("CARGO_TARGET_DIR") or rust_cache() / "target").absolute()
    # A panic's message holds its file's path, which would name the user in every app.
    flags = *toolchain.flags, f"-Clinker={_idle_linker()}", f"--remap-path-prefix={Path.home()}=~"
    own = {"CARGO_TARGET_DIR": str(target_folder), "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags)}
    # Cargo goes by dates, and another checkout may have built in this folder since ours changed.
    for action in (("clean", "--package", "edgekit-text"), ("build",)):
        done = subprocess.run(
            [toolchain.cargo, *action, "--release", "--locked", "--quiet", "--target", triple],
            cwd=CRATE,
            env=os.environ | toolchain.variables | own,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise EdgekitError(
                f"The text libraries do not build for {triple}. Cargo needs the network once, and "
                "this machine's own linker: cc, Xcode's command line tools or Visual Studio's "
                "Build Tools. It says:\n" + "\n".join(done.stderr.splitlines()[-_MESSAGE_LINES:])
            )
    return target_folder / triple / "release"


def _idle_linker() -> Path:
    """llguidance also links a shared library, which we do not use and which would need an SDK."""
    name, script = ("idle.cmd", "@exit 0\n") if os.name == "nt" else ("idle", "#!/bin/sh\n")
    (path := rust_cache() / name).write_text(script, "utf-8")
    path.chmod(0o755)
    return path
