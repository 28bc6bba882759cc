"""What Rust needs to unwind a panic, and so to catch it before it reaches C."""

from pathlib import Path

from edgekit.native.build.compiling import compiler, zig_folder
from edgekit.native.build.platforms import Platform

_LIBUNWIND = (
    *("libunwind.cpp", "UnwindLevel1.c", "UnwindLevel1-gcc-ext.c"),
    *("UnwindRegistersRestore.S", "UnwindRegistersSave.S"),
)
_LIBUNWIND_FLAGS = (
    *("-Os", "-g0", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector"),
    *("-funwind-tables", "-fno-exceptions", "-fno-rtti", "-ffunction-sections", "-w"),
    *("-D_LIBUNWIND_IS_NATIVE_ONLY", "-D_LIBUNWIND_HIDE_SYMBOLS"),
)


def unwinder_for(target: Platform, work: Path) -> list[str | Path]:
    """Returns inputs for the linker. Apple's systems have an unwinder in libSystem."""
    if target.system == "linux":
        return [_compiled(name, target, work) for name in _LIBUNWIND]
    return []


def _compiled(name: str, target: Platform, work: Path) -> Path:
    """Android has libunwind only in its SDK, but Zig carries the source.

    What libunwind uses of musl's headers has the same layout in bionic and in glibc.
    """
    root, output = zig_folder() / "lib/libunwind", work / f"{name}.o"
    renamed = ["-D__errno_location=__errno"] if target.is_android else []
    machine = "-target", f"{target.processor}-linux-musl", f"-mcpu={target.cpu}", *renamed
    compiler(
        *machine, *_LIBUNWIND_FLAGS, f"-I{root}/include", "-c", root / "src" / name, "-o", output
    )
    return output
