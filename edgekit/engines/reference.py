"""An accelerator's graphs on the CPU: the split graph's reference, and a GPU's stand-in."""

from edgekit.engines.onnxruntime import OnnxRuntimeEngine


class ReferenceEngine(OnnxRuntimeEngine):
    serves = ("npu", "gpu")
