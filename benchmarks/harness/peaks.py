"""What this machine can compute and read at most, measured as often as the work beside it."""

import ctypes
import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from edgekit.binding.library import kernels_in_use
from edgekit.native import build

_LINE_BYTES = 64
_EXTENSIONS = {"avx512-vnni": "+avx512f+avx512vnni", "avx-vnni": "+avx2+avxvnni", "avx2": "+avx2"}


class Peaks:
    def __init__(self, work: Path, threads: int) -> None:
        extensions = _EXTENSIONS[kernels_in_use()] if platform.machine() == "x86_64" else "+dotprod"
        source, built = Path(__file__).with_suffix(".c"), work.absolute() / "peaks.so"
        build.compiler("-O2", "-shared", f"-mcpu=baseline{extensions}", source, "-o", built)
        self._library, self._threads = ctypes.CDLL(str(built)), threads
        self._library.multiply.restype = ctypes.c_uint64
        self._library.read_lines.argtypes = ctypes.c_void_p, ctypes.c_size_t

    def multiply_adds_per_s(self) -> float:
        return self._rate(lambda thread: self._library.multiply(ctypes.c_uint64(50_000_000)))

    def bytes_per_s(self, path: Path) -> float:
        """Reads a file's mapping again and again, so that caches help as they help decode."""
        mapped = np.memmap(path, mode="r")
        lines, passes = len(mapped) // _LINE_BYTES // self._threads, 10**10 // len(mapped) + 1

        def read(thread: int, times: int = passes) -> int:
            for _ in range(times):
                self._library.read_lines(mapped[thread * lines * _LINE_BYTES :].ctypes.data, lines)
            return times * lines * _LINE_BYTES

        self._rate(lambda thread: read(thread, 1))
        return self._rate(read)

    def _rate(self, work: Callable[[int], int]) -> float:
        with ThreadPoolExecutor(self._threads) as pool:
            start = time.perf_counter()
            return sum(pool.map(work, range(self._threads))) / (time.perf_counter() - start)
