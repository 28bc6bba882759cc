"""NVIDIA's GPUs, through the CUDA and TensorRT providers of ``onnxruntime-gpu``."""

import ctypes
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from edgekit.bundle.manifest import Part
from edgekit.common.host import cache_folder
from edgekit.engines.engine import MissingProcessor, StandIn
from edgekit.engines.onnxruntime import onnxruntime, strict_session
from edgekit.engines.onnxruntime.gpu import RECORD_PLACEMENT, GpuEngine
from edgekit.files.text import digest_of, sha256_of

_ON_THE_CPU = StandIn("onnxruntime-reference", "simulated", "the CPU")
_CUDA, _TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
_WINDOWS = sys.platform == "win32"
_DRIVER = "nvcuda.dll" if _WINDOWS else "libcuda.so.1"
_NVINFER = "nvinfer_10.dll" if _WINDOWS else "libnvinfer.so.10"


@cache
def gpu_name() -> str | None:
    """Returns that of the first GPU, with its driver's version."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return None
    device, version, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.pointer(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDriverGetVersion(ctypes.pointer(version))
    )
    return None if failed else f"{name.value.decode(errors='replace')} {version.value}"


@cache
def tensorrt_version() -> int | None:
    try:
        return int(ctypes.CDLL(_NVINFER).getInferLibVersion())
    except OSError:
        return None


class CudaEngine(GpuEngine):
    provider, memory = _CUDA, "cuda"

    @classmethod
    def missing_processor(cls, part: Part) -> MissingProcessor | None:
        if cls.provider in onnxruntime.get_available_providers() and gpu_name():
            return None
        return MissingProcessor("an NVIDIA GPU, with onnxruntime-gpu installed", _ON_THE_CPU)

    def _providers(self) -> list[Any]:
        # TF32 would cut the float32 nodes to the 10 bits of float16.
        return [(_CUDA, {"use_tf32": "0"})]

    def _open(self, options: Any, settings: Mapping[str, str]) -> Any:
        options.add_session_config_entry(RECORD_PLACEMENT, "1")
        return self._checked(strict_session(self._path, options, self._providers()))


class TensorRtEngine(CudaEngine):
    provider, compiles = _TENSORRT, True

    def __init__(self, folder: Path, part: Part, *, threads: int) -> None:
        # The provider's own key ignores the weights.
        hashes = [sha256_of(folder / name) for name in part.files]
        key = digest_of(hashes, gpu_name(), tensorrt_version(), onnxruntime.__version__)
        self._engines = cache_folder("tensorrt") / key
        super().__init__(folder, part, threads=threads)

    @classmethod
    def missing_processor(cls, part: Part) -> MissingProcessor | None:
        library = None if tensorrt_version() else MissingProcessor("TensorRT 10", _ON_THE_CPU)
        return super().missing_processor(part) or library

    def _providers(self) -> list[Any]:
        # Without trt_fp16_enable and trt_int8_enable, TensorRT obeys the graph's own types.
        self._engines.mkdir(exist_ok=True)
        cached = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(self._engines)}
        return [(_TENSORRT, cached), *super()._providers()]
