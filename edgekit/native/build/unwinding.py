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
#: Windows unwinds a panic as an exception of C++, whose type points at this table of Visual
#: Studio's static library. Nothing reads the table, nor the mark of code that uses floats.
_MSVC_NAMES = 'const void *const type_info[2] __asm__("??_7type_info@@6B@") = {0}; int _fltused;'


def unwinder_for(target: Platform, work: Path) -> list[str | Path]:
    """Returns inputs for the linker. Apple's systems have an unwinder in libSystem."""
    if target.system == "linux":
        return [_compiled(name, target, work) for name in _LIBUNWIND]
    return [_msvc_names(target, work)] if target.system == "windows" else []


def _msvc_names(target: Platform, work: Path) -> Path:
    (source := work / "msvc.c").write_text(_MSVC_NAMES, "utf-8")
    compiler("-target", target.triple, "-O2", "-c", source, "-o", output := work / "msvc.o")
    return output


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
