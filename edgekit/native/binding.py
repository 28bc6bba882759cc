"""The engine's C interface, which c/engine.h documents, through ctypes."""

import ctypes
import os
import sys
import weakref
from collections.abc import Sequence
from ctypes import CDLL, POINTER, byref, c_char_p, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import BundleError, EdgekitError, InputError, warn
from edgekit.native.build import PLATFORMS, host_platform, library_name

#: The name of this runtime in a manifest.
RUNTIME = "edgekit"
#: The version of the arithmetic that programs are written for. c/program.h has the same number.
ARITHMETIC = 1
#: Installing edgekit builds the library into this folder.
LIBRARY_FOLDER = Path(__file__).parent / "lib"


class _Call(ctypes.Structure):
    _fields_ = (
        ("ids", c_void_p),
        ("floats", c_void_p),
        ("float_count", c_uint64),
        ("output", c_void_p),
        ("output_count", c_uint64),
        ("tokens", c_uint32),
        ("rows", c_uint32),
        ("first_slot", c_uint32),
    )


class _Eviction(ctypes.Structure):
    _fields_ = (
        ("frequencies", c_void_p),
        *((name, c_uint32) for name in ("pairs", "cache", "caches", "sinks", "scored", "recent")),
    )


_SIGNATURES = {
    "open": (c_char_p, [c_char_p, c_uint32, c_uint32, c_char_p, POINTER(c_void_p)]),
    "close": (None, [c_void_p]),
    "run": (c_char_p, [c_void_p, POINTER(_Call)]),
    "earliest_slot": (c_uint32, [c_void_p]),
    "kernels": (c_char_p, [c_char_p]),
    "saved_bytes": (c_uint64, [c_void_p, c_uint32]),
    "save": (c_char_p, [c_void_p, c_uint32, c_void_p, c_uint64]),
    "restore": (c_char_p, [c_void_p, c_uint32, c_void_p, c_uint64]),
    "keep_all": (None, [c_void_p]),
    "evict": (c_char_p, [c_void_p, POINTER(_Eviction)]),
    "state": (c_void_p, [c_void_p, POINTER(c_uint64)]),
    "default_threads": (c_uint32, []),
}
_HAS_GUARD = sys.platform == "linux"


@cache
def _library() -> CDLL:
    if (machine := host_platform()) not in PLATFORMS:
        raise BundleError(f"The CPU engine does not run on {machine}. Convert with --target onnx.")
    try:
        library = CDLL(str(LIBRARY_FOLDER / library_name(machine)))
    except OSError as error:
        raise EdgekitError(
            f"The CPU engine did not load: {error}. Install edgekit again, which builds it."
        ) from error
    for name, signature in _SIGNATURES.items():
        function = getattr(library, f"edgekit_engine_{name}")
        function.restype, function.argtypes = signature
    library.edgekit_build.restype = c_char_p
    return library


def engine_build() -> str:
    """Returns the library's platform and a hash of its source."""
    name: bytes = _library().edgekit_build()
    return name.decode()


def engine_threads() -> int:
    """Returns the engine's default number of threads for this process."""
    return int(_library().edgekit_engine_default_threads())


def kernels_in_use() -> str:
    """Returns the instruction set that ``EDGEKIT_KERNELS`` names, or else this CPU's best."""
    wanted = os.environ.get("EDGEKIT_KERNELS", "")
    name: bytes | None = _library().edgekit_engine_kernels(os.fsencode(wanted.lower()) or None)
    if name is None:
        best = _library().edgekit_engine_kernels(None).decode()
        raise InputError(
            f"EDGEKIT_KERNELS names {wanted!r}, and this CPU runs no such kernels. "
            f"Its best are {best}."
        )
    if name == b"plain" and not wanted:
        warn(
            "This CPU lacks AVX2, so the CPU engine is very slow here. Convert with --target onnx."
        )
    return name.decode()


def _close(handle: c_void_p) -> None:
    if _HAS_GUARD:
        _library().edgekit_engine_guard(handle, False)
    _library().edgekit_engine_close(handle)


class Program:
    """A program's file, mapped and checked, with its threads and its cache."""

    def __init__(self, path: Path, *, threads: int, capacity: int) -> None:
        self._path, self._handle, self.kernels = path, c_void_p(), kernels_in_use()
        library, settings = _library(), (threads, min(capacity, 2**32 - 1), self.kernels.encode())
        if fault := library.edgekit_engine_open(os.fsencode(path), *settings, byref(self._handle)):
            raise BundleError(f"Cannot load {path}: {fault.decode()}.")
        if _HAS_GUARD:
            library.edgekit_engine_guard(self._handle, True)
        # At exit, another thread may still be in a call.
        weakref.finalize(self, _close, self._handle).atexit = False

    def run(self, inputs: Array, output: Array, tokens: int, first_slot: int = 0) -> None:
        """Computes token ids or floats, and fills the float32 rows of ``output``."""
        assert output.dtype == np.float32 and output.flags.c_contiguous
        call = _Call(
            None, None, 0, output.ctypes.data, output.size, tokens, len(output), first_slot
        )
        if inputs.dtype.kind == "f":
            given = np.ascontiguousarray(inputs, np.float32)
            call.floats, call.float_count = given.ctypes.data, given.size
        else:
            given = inputs.astype(np.int32)
            if given.shape != (tokens,) or (given != inputs).any():
                raise InputError("A token id is outside the vocabulary.")
            call.ids = given.ctypes.data
        if fault := _library().edgekit_engine_run(self._handle, call):
            raise BundleError(f"{self._path} cannot compute this: {fault.decode()}.")

    def earliest_slot(self) -> int:
        """Returns the earliest ``first_slot`` for which window layers compute nothing again."""
        return int(_library().edgekit_engine_earliest_slot(self._handle))

    def saved_bytes(self, tokens: int) -> int:
        return int(_library().edgekit_engine_saved_bytes(self._handle, tokens))

    def save(self, tokens: int) -> Array:
        """Returns the bytes of all that it holds of the first tokens."""
        data = np.empty(self.saved_bytes(tokens), np.uint8)
        if fault := _library().edgekit_engine_save(
            self._handle, tokens, data.ctypes.data, data.size
        ):
            raise InputError(f"The state cannot be saved: {fault.decode()}.")
        return data

    def restore(self, tokens: int, data: Array) -> None:
        if fault := _library().edgekit_engine_restore(
            self._handle, tokens, data.ctypes.data, data.size
        ):
            raise InputError(f"The state cannot be loaded: {fault.decode()}.")

    def keep_all(self) -> None:
        """Makes window layers keep all entries, as eviction needs. It must precede every run."""
        _library().edgekit_engine_keep_all(self._handle)

    def evict(self, ropes: Sequence[Sequence[float]], sinks: int, scored: int, recent: int) -> None:
        """Moves what stays of a full cache to its front. ``ropes`` has each layer's frequencies."""
        for layer, frequencies in enumerate(np.array(rope, np.float64) for rope in ropes):
            rope = frequencies.ctypes.data, frequencies.size
            asked = _Eviction(*rope, layer, len(ropes), sinks, scored, recent)
            if fault := _library().edgekit_engine_evict(self._handle, asked):
                raise BundleError(f"{self._path} cannot evict: {fault.decode()}.")

    def state(self) -> Array:
        """Returns the bytes of all recurrent states. They may be edited while the program lives."""
        size = c_uint64()
        address = _library().edgekit_engine_state(self._handle, byref(size))
        return np.ctypeslib.as_array((ctypes.c_uint8 * size.value).from_address(address))
