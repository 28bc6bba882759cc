"""Any GPU with Vulkan, Metal or Direct3D 12, through ONNX Runtime's WebGPU plugin."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from edgekit.bundle.manifest import Part
from edgekit.common.arrays import Array
from edgekit.common.chatter import without_chatter
from edgekit.common.plugins import need
from edgekit.engines.engine import MissingProcessor, StandIn
from edgekit.engines.onnxruntime import (
    HARDWARE,
    devices_of,
    onnxruntime,
    session_options,
    strict_session,
)
from edgekit.engines.onnxruntime.gpu import RECORD_PLACEMENT, GpuEngine
from edgekit.engines.onnxruntime.probes import attends_rightly
from edgekit.errors import BundleError, warn

_PROVIDER = "WebGpuExecutionProvider"
_CHATTER = rb"ALLOW_SOFTWARE_ADAPTER=1|artificially reduced"
_PROBED_TOKENS, _SHORT_CHUNK = 128, 16


@cache
def _devices() -> list[Any]:
    """Lists WebGPU's adapters.

    The plugin lists a software adapter as a CPU, and only if it is asked before it loads.
    """
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    library = need("onnxruntime_ep_webgpu", "webgpu").get_library_path()
    with without_chatter(_CHATTER):
        onnxruntime.register_execution_provider_library(_PROVIDER, library)
    return devices_of(_PROVIDER)


def _gpus() -> list[Any]:
    gpus = (device for device in _devices() if device.device.type == HARDWARE.GPU)
    return [gpu for gpu in gpus if gpu.device.metadata.get("is_virtual") != "1"]


def _session(model: Path | bytes, options: Any) -> Any:
    options.add_provider_for_devices((_gpus() or _devices())[:1], {})
    with without_chatter(_CHATTER):
        return strict_session(model, options)


def _probe_session(model: bytes) -> Any:
    return _session(model, session_options(1))


class WebGpuEngine(GpuEngine):
    provider, memory = _PROVIDER, "webgpu"

    @staticmethod
    def missing_processor(part: Part) -> MissingProcessor | None:
        software = StandIn("onnxruntime-webgpu-software", "emulated", "a software Vulkan adapter")
        needed = "a GPU with Vulkan, Metal or Direct3D 12"
        return None if _gpus() else MissingProcessor(needed, software)

    def _open(self, options: Any, settings: Mapping[str, str]) -> Any:
        options.add_session_config_entry(RECORD_PLACEMENT, "1")
        return self._checked(_session(self._path, options))

    def safe_chunk(self, chunk: int, head_dim: int, dtype: str) -> int:
        def is_right(tokens: int) -> bool:
            return attends_rightly(_probe_session, tokens, head_dim, dtype)

        if is_right(min(chunk, _PROBED_TOKENS)):
            return chunk
        if chunk <= _SHORT_CHUNK or not is_right(_SHORT_CHUNK):
            raise BundleError(
                f"This adapter computes attention wrongly, so {self._path} was not loaded."
            )
        if self.processor == "gpu":
            warn(
                f"This GPU computes attention wrongly for long chunks, so prompts are read "
                f"{_SHORT_CHUNK} tokens at a time."
            )
        return _SHORT_CHUNK

    def _resident(self, array: Array) -> Any:
        return self._session.create_ortvalue_from_shape_and_type(
            array.shape, array.dtype, self.memory
        )


class SoftwareWebGpuEngine(WebGpuEngine):
    """Runs the same shaders on the CPU."""

    processor = "cpu"

    @staticmethod
    def missing_processor(part: Part) -> MissingProcessor | None:
        return None if _devices() else MissingProcessor("a GPU, or Mesa's lavapipe 25 or later")
