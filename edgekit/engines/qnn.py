"""Qualcomm's NPU, through ONNX Runtime's QNN plugin."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from edgekit.engines.onnxruntime import (
    HARDWARE,
    OnnxRuntimeEngine,
    devices_of,
    onnxruntime,
    strict_session,
)
from edgekit.engines.performance import PERFORMANCE_MODES, SETTING
from edgekit.errors import BundleError

PROVIDER = "QNNExecutionProvider"
INSTALL = "Install the qnn extra: pip install onnxruntime-qnn."


@cache
def _plugin() -> Any:
    try:
        import onnxruntime_qnn
    except ImportError as error:
        raise BundleError(f"This needs Qualcomm's NPU and its plugin. {INSTALL}") from error
    # Naming a plugin in `providers` would give the CPU without a word.
    onnxruntime.register_execution_provider_library(PROVIDER, onnxruntime_qnn.get_library_path())
    return onnxruntime_qnn


def use_qnn(options: Any, settings: Mapping[str, str], *, emulate: bool) -> None:
    """Makes a session run wholly on the NPU, or fail."""
    backend = _plugin().get_qnn_htp_path()
    wanted = HARDWARE.CPU if emulate else HARDWARE.NPU
    devices = [device for device in devices_of(PROVIDER) if device.device.type == wanted]
    if not devices:
        raise BundleError(
            "Qualcomm's compiler and emulator need x86-64 Linux."
            if emulate
            else "This bundle is compiled for Qualcomm's NPU, and this machine has none. "
            "Run it on the device, or convert it for the npu or cpu target to run it here."
        )
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    fixed = {"backend_path": backend, "offload_graph_io_quantization": "0"}
    options.add_provider_for_devices(devices, {**settings, **fixed})


class QnnEngine(OnnxRuntimeEngine):
    serves, processor = ("npu",), "npu"
    #: Only verification's worker process sets this.
    emulate = False

    def _open(self, options: Any, settings: Mapping[str, str]) -> Any:
        chip = {key: settings[key] for key in ("soc_model", "htp_arch") if key in settings}
        mode = {SETTING: settings.get(SETTING, PERFORMANCE_MODES[0])}
        use_qnn(options, chip | mode, emulate=self.emulate)
        return strict_session(self._path, options)
