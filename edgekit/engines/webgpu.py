"""Any GPU with Vulkan, Metal or Direct3D 12, through ONNX Runtime's WebGPU plugin."""

import os
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

from edgekit.bundle.manifest import Part
from edgekit.common.arrays import Array
from edgekit.common.plugins import need
from edgekit.engines.chatter import without_chatter
from edgekit.engines.engine import MissingProcessor, StandIn
from edgekit.engines.gpu import RECORD_PLACEMENT, GpuEngine
from edgekit.engines.onnxruntime import onnxruntime, session_options
from edgekit.engines.probes import attends_rightly
from edgekit.errors import BundleError

_PROVIDER = "WebGpuExecutionProvider"
_CHATTER = rb"ALLOW_SOFTWARE_ADAPTER=1|artificially reduced"
_PROBED_TOKENS, _SHORT_CHUNK = 128, 16


@cache
def _devices() -> list[Any]:
    """The plugin lists a software adapter as a CPU, and only if it is asked before it loads."""
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    library = need("onnxruntime_ep_webgpu", "webgpu").get_library_path()
    with without_chatter(_CHATTER):
        onnxruntime.register_execution_provider_library(_PROVIDER, library)
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == _PROVIDER]


def _gpus() -> list[Any]:
    return [
        device
        for device in _devices()
        if device.device.type == onnxruntime.OrtHardwareDeviceType.GPU
        and device.device.metadata.get("is_virtual") != "1"
    ]


def _session(model: str | bytes, options: Any) -> Any:
    options.add_provider_for_devices((_gpus() or _devices())[:1], {})
    with without_chatter(_CHATTER):
        return onnxruntime.InferenceSession(model, options, enable_fallback=False)


class WebGpuEngine(GpuEngine):
    provider, memory = _PROVIDER, "webgpu"

    @staticmethod
    def missing_processor(part: Part) -> MissingProcessor | None:
        software = StandIn("onnxruntime-webgpu-software", "emulated", "a software Vulkan adapter")
        return (
            None
            if _gpus()
            else MissingProcessor("a GPU with Vulkan, Metal or Direct3D 12", software)
        )

    def _open(self, options: Any, settings: Mapping[str, str]) -> Any:
        options.add_session_config_entry(RECORD_PLACEMENT, "1")
        return self._checked(_session(str(self._path), options))

    def safe_chunk(self, chunk: int, head_dim: int, dtype: str) -> int:
        def is_right(tokens: int) -> bool:
            return attends_rightly(
                lambda m: _session(m, session_options(1)), tokens, head_dim, dtype
            )

        if is_right(min(chunk, _PROBED_TOKENS)):
            return chunk
        if chunk <= _SHORT_CHUNK or not is_right(_SHORT_CHUNK):
            raise BundleError(
                f"This adapter computes attention wrongly, so {self._path} was not loaded."
            )
        if self.processor == "gpu":
            warnings.warn(
                f"This GPU computes attention wrongly for long chunks, so prompts are read "
                f"{_SHORT_CHUNK} tokens at a time.",
                stacklevel=2,
            )
        return _SHORT_CHUNK

    def _resident(self, array: Array) -> Any:
        return self._session.create_ortvalue_from_shape_and_type(
            array.shape, array.dtype, self.memory
        )


class SoftwareWebGpuEngine(WebGpuEngine):
    """The same shaders, computed by the CPU."""

    processor = "cpu"

    @staticmethod
    def missing_processor(part: Part) -> MissingProcessor | None:
        return None if _devices() else MissingProcessor("a GPU, or Mesa's lavapipe 25 or later")
