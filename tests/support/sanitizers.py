"""The native runtime under ASan and UBSan. A test run compiles each file at most once."""

import platform
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from edgekit.native import build
from tests.support.tools import program, run

_FOLDER = TemporaryDirectory()
_CHECKS = "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1", "-O1"
#: On x86, SIMDe stands in for AVX-512.
_SIMDE = "-DINTRINSICS=<simde/x86/avx512.h>", "-DSIMDE_ENABLE_NATIVE_ALIASES"
#: The sanitizer sees the ends of a mapping only if that lies on the heap.
_HEAP = "-Dmmap=heap_mmap", "-Dmunmap=heap_munmap"
#: These rooms report their coverage, which only a fuzzer reads.
_FUZZED = "base", "text"


def clang(*arguments):
    run(program("clang-19"), *build.FLAGS, *_CHECKS, "-ffunction-sections", *arguments)


def _room_of(source):
    return source.relative_to(build.SOURCES).parts[0]


@cache
def _compiled(source, cpu):
    extensions = cpu.split("+")[1:]
    if platform.machine() == "x86_64":
        flags = [f"-m{name}" for name in extensions if "512" not in name]
    else:
        flags = ["+".join(["-march=armv8-a", *extensions])]
    flags += ["-fsanitize=fuzzer-no-link"] if _room_of(source) in _FUZZED else []
    output = Path(_FOLDER.name, "-".join(source.relative_to(build.SOURCES).parts) + ".o")
    clang(*_SIMDE, *_HEAP, *flags, "-c", source, "-o", output)
    return output


def link(output, *arguments, uses=lambda source: True):
    """Links a program with the runtime's files, or with those that ``uses`` accepts."""
    units = build.PLATFORMS[build.host_platform()].units()
    sources = list(filter(uses, units))
    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(_compiled, sources, map(units.get, sources)))
    heap = Path(__file__).parents[1] / "engine/heap.c"
    clang(*arguments, *objects, heap, "-lm", "-Wl,--gc-sections", "-o", output)
    return output
