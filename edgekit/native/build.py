"""Compiles the engine for any platform, with the C compiler of the ``ziglang`` package.

    python edgekit/native/build.py PLATFORM FOLDER

It imports nothing of edgekit's, because pip and Gradle run it where edgekit is not installed.
"""

import hashlib
import platform
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).parent / "c"

#: The same bits on every CPU need each rounding to stay where the source has it.
FLAGS = (
    *("-std=gnu11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-stack-protector"),
    *("-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Werror", "-Wno-psabi"),
)
#: By processor, each file of kernels and the extensions that it alone may use.
KERNELS = {
    "x86_64": {
        "avx2": "+avx2+fma+f16c",
        "avx512_vnni": "+avx2+fma+f16c+avx512f+avx512bw+avx512dq+avx512vl+avx512vnni",
    },
    "aarch64": {"neon": "", "neon_dotprod": "+dotprod", "neon_i8mm": "+dotprod+i8mm"},
}
_FLAGS_OF_PROCESSOR = {
    "x86_64": (),
    "aarch64": (
        # A little core keeps to the instructions' order, and stalls on paired loads.
        *("-Xclang", "-tune-cpu", "-Xclang", "cortex-a55"),
        *("-Xclang", "-target-feature", "-Xclang", "+disable-ldp"),
    ),
}
_CORE = "attention", "check", "choice", "interpreter", "loader", "pool", "processor", "products"


@dataclass(frozen=True)
class Platform:
    #: The compiler's name for it.
    triple: str
    #: What every file is compiled for.
    cpu: str = "baseline"

    @property
    def processor(self) -> str:
        return self.triple.partition("-")[0]

    def units(self) -> dict[Path, str]:
        """Returns each C file with the CPU that it is compiled for, the slowest first."""
        system = "windows" if "windows" in self.triple else "posix"
        kernels = {f"kernels/{name}": more for name, more in KERNELS[self.processor].items()}
        files = kernels | dict.fromkeys(("kernels/plain", *_CORE, system, "jni"), "")
        return {SOURCES / f"{name}.c": self.cpu + more for name, more in files.items()}


PLATFORMS = {
    "linux-x86_64": Platform("x86_64-linux-gnu.2.17"),
    "linux-arm64": Platform("aarch64-linux-gnu.2.17"),
    # For Android by that name, the compiler would call into the NDK's libraries. Its ABI is
    # Linux's, but that it keeps Arm's register x18 for itself.
    "android-x86_64": Platform("x86_64-linux-none"),
    "android-arm64": Platform("aarch64-linux-none", cpu="generic+reserve_x18"),
    "macos-x86_64": Platform("x86_64-macos.11.0"),
    "macos-arm64": Platform("aarch64-macos.11.0"),
    "windows-x86_64": Platform("x86_64-windows-gnu"),
    "windows-arm64": Platform("aarch64-windows-gnu"),
}


class BuildError(Exception):
    pass


def platform_named(system: str, machine: str) -> str:
    """Returns a platform's name, from what Python's ``platform`` module says of a machine."""
    spellings = {"darwin": "macos", "aarch64": "arm64", "amd64": "x86_64"}
    return "-".join(spellings.get(word.lower(), word.lower()) for word in (system, machine))


def host_platform() -> str:
    return platform_named(platform.system(), platform.machine())


def source_digest() -> str:
    """Returns a short hash of all that a build depends on."""
    files = sorted([Path(__file__), *SOURCES.rglob("*.[ch]")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def compiler(*arguments: str | Path) -> None:
    command = [sys.executable, "-m", "ziglang", "cc", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BuildError(f"The CPU engine does not compile:\n{done.stderr}")


def compile_objects(target: Platform, folder: Path) -> list[Path]:
    def compiled(source: Path, cpu: str) -> Path:
        output = folder / f"{source.stem}.o"
        machine = "-target", target.triple, f"-mcpu={cpu}", *_FLAGS_OF_PROCESSOR[target.processor]
        # Only the layer for Windows includes a system's headers.
        headers = [] if source.stem == "windows" else ["-ffreestanding"]
        compiler(*machine, *FLAGS, *headers, "-g0", "-c", source, "-o", output)
        return output

    units = target.units()
    with ThreadPoolExecutor() as pool:
        return list(pool.map(compiled, units, units.values()))


def library_name(platform_name: str) -> str:
    """Every system loads a library by its path, whatever its suffix."""
    return f"{platform_name}.so"


def build_library(name: str, folder: Path) -> Path:
    """Writes the shared library for a platform, or for ``host``, and returns its path."""
    name = host_platform() if name == "host" else name
    if name not in PLATFORMS:
        raise BuildError(f"The CPU engine runs on {', '.join(PLATFORMS)}, and not on {name}.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        target, work = PLATFORMS[name], Path(temporary)
        objects, library = compile_objects(target, work), work / "libedgekit.so"
        machine = "-target", target.triple, f"-mcpu={target.cpu}"
        compiler(*machine, "-shared", "-s", *objects, *_link_flags(target, work), "-o", library)
        return library.replace(folder / library_name(name))


def _link_flags(target: Platform, work: Path) -> list[str | Path]:
    if "linux" not in target.triple:
        return []
    flags: list[str | Path] = ["-Wl,-soname,libedgekit.so", "-Wl,-z,defs"]
    if target.triple.endswith("-none"):
        stub, source = work / "libc.so", SOURCES / "bionic_names.c"
        bare = "-target", target.triple, "-shared", "-nostdlib"
        compiler(*bare, "-fno-builtin", "-Wl,-soname,libc.so", source, "-o", stub)
        flags += ["-nostdlib", stub, "-Wl,-z,max-page-size=16384"]
    return flags


if __name__ == "__main__":
    print(build_library(sys.argv[1], Path(sys.argv[2])))
