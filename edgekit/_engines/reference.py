"""An NPU's subgraphs on the CPU: the reference for the split graph."""

from edgekit._engines.onnxruntime import OnnxRuntimeGraph


class ReferenceGraph(OnnxRuntimeGraph):
    serves = "npu"
