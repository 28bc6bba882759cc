"""An accelerator's graphs on the CPU: the split graph's reference, and a GPU's stand-in."""

from edgekit._engines.onnxruntime import OnnxRuntimeGraph


class ReferenceGraph(OnnxRuntimeGraph):
    serves = ("npu", "gpu")
