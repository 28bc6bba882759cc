"""edgekit's version, and those of other libraries."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata

__version__ = "0.1.0"


def version_numbers(version: str) -> list[int]:
    """Returns the first three numbers of any library's version, for comparing it."""
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def installed_versions(distributions: Iterable[str]) -> dict[str, str]:
    """Returns the version of each of these that is installed."""
    found = {}
    for name in distributions:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


_TOOLS = (
    *("numpy", "onnx-ir", "onnxruntime", "onnxruntime-qnn", "pillow", "timm", "tokenizers"),
    *("onnx", "onnxscript", "torch", "torchvision", "transformers", "litert-torch", "ethos-u-vela"),
    *("ai-edge-litert", "executorch", "coremltools", "mlx", "mlx-lm", "gguf", "llama-cpp-python"),
    *("onnxruntime-ep-webgpu", "litert-lm-builder"),
)


@cache
def tool_versions() -> dict[str, str]:
    return {"edgekit": __version__} | installed_versions(_TOOLS)
