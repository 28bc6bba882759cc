"""Compiles the engine and the runner for any platform, with the ``ziglang`` package.

    python edgekit/native/build.py PLATFORM FOLDER

It imports nothing of edgekit's, because pip and Gradle run it where edgekit is not installed.
"""

import hashlib
import os
import platform
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).parent
RUNNER = "edgekit-runner"

#: The same bits on every CPU need each rounding to stay where the source has it.
FLAGS = (
    *("-std=gnu11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-stack-protector"),
    *("-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Werror", "-Wno-psabi"),
    *(f"-I{SOURCES}", "-DEDGEKIT_EXPORTS"),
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
#: Every C file in these folders is in each library.
_ROOMS = "base", "bundle", "session", "text", "pictures", "api"
#: What the engine may call of a phone's libc. It is linked against a stub with these names, and so
#: needs no SDK. A name that is missing here fails the link, and not the load on a phone.
_LIBC = (
    *("clock_gettime", "close", "getpid", "lseek", "memcpy", "memmove", "memset", "mmap", "munmap"),
    *("_longjmp", "_setjmp", "calloc", "free", "malloc", "memchr", "memcmp", "qsort"),
    *("snprintf", "strchr", "strcmp", "strcspn", "strlen", "strncmp", "strrchr", "strspn"),
    *("strstr", "strtod", "vsnprintf"),
    *("flock", "fsync", "open", "read", "realpath", "rename", "unlink", "write"),
    *("sched_yield", "pthread_create", "pthread_join"),
    *(f"pthread_cond_{name}" for name in ("broadcast", "destroy", "init", "wait")),
    *(f"pthread_mutex_{name}" for name in ("destroy", "init", "lock", "unlock")),
)
_ANDROID_LIBC = *_LIBC, "getauxval", "sched_getaffinity"
_IOS_LIBC = *_LIBC, "bzero", "__bzero", "memset_pattern16", "sysctlbyname"
#: iPhones have pages of this size, and so may Android phones of 2025 and later.
_PAGE_BYTES = 16384
_ALIGNED = f"max-page-size={_PAGE_BYTES}"
_MACH_HEADER_BYTES, _SEGMENT, _ENCRYPTION = 32, 0x19, 0x2C


@dataclass(frozen=True)
class Platform:
    #: The compiler's name for it.
    triple: str
    #: What every file is compiled for.
    cpu: str = "baseline"

    @property
    def processor(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def system(self) -> str:
        """It is ``linux`` for Android too."""
        return self.triple.split("-")[1].partition(".")[0]

    def units(self) -> dict[Path, str]:
        """Returns each C file with the CPU that it is compiled for, the slowest first."""
        layer = {"windows": ["windows"], "linux": ["posix", "cores"]}.get(self.system, ["posix"])
        layer += ["guard"] if "linux-gnu" in self.triple else []
        kernels = KERNELS[self.processor] | {"plain": ""}
        files = {SOURCES / f"engine/kernels/{name}.c": more for name, more in kernels.items()}
        plain = [*SOURCES.glob("engine/*.c")]
        plain += (SOURCES / f"platform/{name}.c" for name in (*layer, "processor"))
        plain += (path for room in _ROOMS for path in (SOURCES / room).rglob("*.c"))
        files |= dict.fromkeys(sorted(plain), "")
        return {path: self.cpu + more for path, more in files.items()}


PLATFORMS = {
    "linux-x86_64": Platform("x86_64-linux-gnu.2.17"),
    "linux-arm64": Platform("aarch64-linux-gnu.2.17"),
    # For Android by that name, the compiler would call into the NDK's libraries. Its ABI is
    # Linux's, but that it keeps Arm's register x18 for itself.
    "android-x86_64": Platform("x86_64-linux-none"),
    "android-arm64": Platform("aarch64-linux-none", cpu="generic+reserve_x18"),
    "macos-x86_64": Platform("x86_64-macos.11.0"),
    "macos-arm64": Platform("aarch64-macos.11.0"),
    "ios-arm64": Platform("aarch64-ios.15.0"),
    "ios-arm64-simulator": Platform("aarch64-ios.15.0-simulator"),
    "ios-x86_64-simulator": Platform("x86_64-ios.15.0-simulator"),
    "windows-x86_64": Platform("x86_64-windows-gnu"),
    "windows-arm64": Platform("aarch64-windows-gnu"),
}
#: What ``edgekit library`` offers. The one for iOS holds the simulators' too.
LIBRARY_PLATFORMS = ["host", *(name for name in PLATFORMS if "simulator" not in name)]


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


def compiler(*arguments: str | Path, **variables: str) -> None:
    _zig("cc", *arguments, **variables)


def _zig(*arguments: str | Path, **variables: str) -> None:
    command = [sys.executable, "-m", "ziglang", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=os.environ | variables
    )
    if done.returncode:
        raise BuildError(f"The CPU engine does not compile:\n{done.stderr}")


def compile_objects(name: str, folder: Path) -> list[Path]:
    target = PLATFORMS[name]

    def compiled(source: Path, cpu: str) -> Path:
        output = folder / f"{source.parent.name}-{source.stem}.o"
        machine = "-target", target.triple, f"-mcpu={cpu}", *_FLAGS_OF_PROCESSOR[target.processor]
        # Only the build for Windows includes a system's headers.
        own = [] if target.system == "windows" else ["-ffreestanding"]
        own += [f'-DBUILD="{name} {source_digest()}"'] if source.stem == "opening" else []
        compiler(*machine, *FLAGS, *own, "-g0", "-c", source, "-o", output)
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
        # A Windows library holds the name by which programs will look for it.
        library = work / ("edgekit.dll" if target.system == "windows" else "libedgekit.so")
        objects = compile_objects(name, work)
        machine = "-target", target.triple, f"-mcpu={target.cpu}"
        sdk = _ios_sdk(target, work) if target.system == "ios" else {}
        flags = _link_flags(target, work)
        compiler(*machine, "-shared", "-s", *objects, *flags, "-o", library, **sdk)
        if name == "ios-arm64":
            library.write_bytes(_in_whole_pages(library.read_bytes()))
        return library.replace(folder / library_name(name))


def _in_whole_pages(library: bytes) -> bytes:
    """Rounds an unsigned Mach-O file's segments, and its encrypted range, up to whole pages.

    Apple's linker writes them so, and the App Store refuses others as ITMS-90209. Zig starts each
    segment on a page but ends it with its content, so the padding is in the file already.
    """
    image, at = bytearray(library), _MACH_HEADER_BYTES

    def round_up(layout: str, offset: int) -> None:
        [size] = struct.unpack_from(layout, image, offset)
        struct.pack_into(layout, image, offset, size + -size % _PAGE_BYTES)

    for _ in range(struct.unpack_from("<I", image, 16)[0]):
        command, command_bytes = struct.unpack_from("<2I", image, at)
        if command == _SEGMENT and not image.startswith(b"__LINKEDIT", at + 8):
            round_up("<Q", at + 32)  # vmsize
            round_up("<Q", at + 48)  # filesize
        elif command == _ENCRYPTION:
            round_up("<I", at + 12)  # cryptsize
        at += command_bytes
    return bytes(image)


def _link_flags(target: Platform, work: Path) -> list[str | Path]:
    if target.system in ("ios", "macos"):
        inside = "edgekit.framework/edgekit" if target.system == "ios" else "libedgekit.dylib"
        # Xcode signs the library and may rename it, which needs room in its header.
        named = f"-Wl,-install_name,@rpath/{inside}", "-Wl,-headerpad_max_install_names"
        return [*named, "-Wl,-dead_strip", f"-L{work}"]
    if target.system == "windows":
        return []
    flags: list[str | Path] = ["-Wl,-soname,libedgekit.so", "-Wl,-z,defs"]
    if target.triple.endswith("-none"):
        flags += ["-nostdlib", _android_stub(target, work), f"-Wl,-z,{_ALIGNED}"]
    return flags


def _android_stub(target: Platform, work: Path) -> Path:
    source, stub = work / "libc.c", work / "libc.so"
    source.write_text("".join(f"void {name}(void) {{}}\n" for name in _ANDROID_LIBC), "utf-8")
    bare = "-target", target.triple, "-shared", "-nostdlib"
    compiler(*bare, "-fno-builtin", "-Wl,-soname,libc.so", source, "-o", stub)
    return stub


def _ios_sdk(target: Platform, work: Path) -> dict[str, str]:
    """Returns the environment for a stub of an SDK. The compiler's own serves only macOS."""
    simulator = "-simulator" if "simulator" in target.triple else ""
    targets = f"targets: [ {target.processor.replace('aarch64', 'arm64')}-ios{simulator} ]"
    symbols = ", ".join(f"_{name}" for name in _IOS_LIBC)
    (work / "libSystem.tbd").write_text(
        f"--- !tapi-tbd\ntbd-version: 4\n{targets}\ninstall-name: '/usr/lib/libSystem.B.dylib'\n"
        f"exports:\n  - {targets}\n    symbols: [ {symbols}, dyld_stub_binder ]\n...\n",
        "utf-8",
    )
    (work / "SDKSettings.json").write_text('{"Version": "27.0"}', "utf-8")
    used = "include_dir", "sys_include_dir", "crt_dir", "darwin_sdk_dir"
    unused = "cc_dir", "msvc_lib_dir", "kernel32_lib_dir"
    lines = [*(f"{key}={work.absolute()}" for key in used), *(f"{key}=" for key in unused)]
    (work / "sdk.txt").write_text("\n".join(lines), "utf-8")
    return {"ZIG_LIBC": str(work / "sdk.txt")}


def build_runner(name: str, folder: Path) -> Path:
    """Writes the runner for Linux or Android, and returns its path.

    It has the library's own objects, and is static with musl, so it needs nothing of the system's.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        target, work = PLATFORMS[name], Path(temporary)
        objects, sources = compile_objects(name, work), sorted(SOURCES.glob("runner/*.c"))
        # Building musl takes most of the time, and Android's build of it serves Linux too.
        cpu = PLATFORMS[f"android-{name.partition('-')[2]}"].cpu
        machine = "-target", f"{target.processor}-linux-musl", f"-mcpu={cpu}"
        # Unlike `cc`, this command can be told to use every core.
        jobs = f"-j{2 * (os.cpu_count() or 1)}"
        output = "-OReleaseFast", "-fstrip", "-z", _ALIGNED, f"-femit-bin={work / RUNNER}"
        _zig(
            "build-exe", jobs, *machine, *output, *objects, "-cflags", *FLAGS, "--", *sources, "-lc"
        )
        return (work / RUNNER).replace(folder / RUNNER)


if __name__ == "__main__":
    print(build_library(sys.argv[1], Path(sys.argv[2])))
