"""The versions of the libraries that a conversion's result depends on."""

from functools import cache
from importlib.metadata import PackageNotFoundError, version

from edgekit.version import __version__

_TOOLS = (
    *("numpy", "onnx-ir", "onnxruntime", "onnxruntime-qnn", "pillow", "timm", "tokenizers"),
    *("onnx", "onnxscript", "torch", "torchvision", "transformers", "litert-torch", "ethos-u-vela"),
    *("ai-edge-litert", "executorch", "coremltools", "mlx", "mlx-lm", "gguf", "llama-cpp-python"),
    "onnxruntime-ep-webgpu",
)


@cache
def tool_versions() -> dict[str, str]:
    versions = {"edgekit": __version__}
    for tool in _TOOLS:
        try:
            versions[tool] = version(tool)
        except PackageNotFoundError:  # An extra, or installed under another name.
            continue
    return versions
