"""The versions of the libraries that a conversion's result depends on."""

from functools import cache

from edgekit.version import __version__, installed_versions

_TOOLS = (
    *("numpy", "onnx-ir", "onnxruntime", "onnxruntime-qnn", "pillow", "timm", "tokenizers"),
    *("onnx", "onnxscript", "torch", "torchvision", "transformers", "litert-torch", "ethos-u-vela"),
    *("ai-edge-litert", "executorch", "coremltools", "mlx", "mlx-lm", "gguf", "llama-cpp-python"),
    "onnxruntime-ep-webgpu",
)


@cache
def tool_versions() -> dict[str, str]:
    return {"edgekit": __version__} | installed_versions(_TOOLS)
