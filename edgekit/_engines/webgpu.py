"""Any GPU with Vulkan, Metal or Direct3D 12, through ONNX Runtime's WebGPU plugin."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from edgekit._arrays import Array
from edgekit._bundle.manifest import Part
from edgekit._engines.chatter import without_chatter
from edgekit._engines.gpu import RECORD_PLACEMENT, GpuGraph
from edgekit._engines.graph import Lack, StandIn
from edgekit._engines.onnxruntime import onnxruntime
from edgekit._extras import need

_PROVIDER = "WebGpuExecutionProvider"
_CHATTER = rb"ALLOW_SOFTWARE_ADAPTER=1|artificially reduced"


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


class WebGpuGraph(GpuGraph):
    provider, memory = _PROVIDER, "webgpu"

    @staticmethod
    def lack(part: Part) -> Lack | None:
        software = StandIn("onnxruntime-webgpu-software", "emulated", "a software Vulkan adapter")
        return None if _gpus() else Lack("a GPU with Vulkan, Metal or Direct3D 12", software)

    def _open(self, options: Any, settings: Mapping[str, str]) -> Any:
        options.add_session_config_entry(RECORD_PLACEMENT, "1")
        options.add_provider_for_devices((_gpus() or _devices())[:1], {})
        with without_chatter(_CHATTER):
            session = onnxruntime.InferenceSession(str(self._path), options, enable_fallback=False)
        return self._checked(session)

    def _resident(self, array: Array) -> Any:
        return self._session.create_ortvalue_from_shape_and_type(
            array.shape, array.dtype, self.memory
        )


class SoftwareGraph(WebGpuGraph):
    """The same shaders, computed by the CPU."""

    processor = "cpu"

    @staticmethod
    def lack(part: Part) -> Lack | None:
        return None if _devices() else Lack("a GPU, or Mesa's lavapipe 25 or later")
