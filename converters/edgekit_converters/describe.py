"""Completing a manifest with what every bundle has."""

from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from edgekit import __version__
from edgekit._bundle.folder import Bundle
from edgekit._bundle.manifest import MANIFEST_NAME, FileEntry, Manifest
from edgekit._files import sha256_of

_TOOLS = (
    *("numpy", "onnx-ir", "onnxruntime", "onnxruntime-qnn", "pillow", "timm", "tokenizers"),
    *("onnx", "onnxscript", "torch", "torchvision", "transformers", "litert-torch", "ethos-u-vela"),
    *("ai-edge-litert", "executorch", "coremltools", "mlx", "mlx-lm", "gguf", "llama-cpp-python"),
    "onnxruntime-ep-webgpu",
)


def write_manifest(folder: Path, draft: Manifest) -> Bundle:
    """A draft is not validated yet, and lacks ``files`` and ``tools``."""
    rest = {"files": _list_files(folder), "tools": tool_versions()}
    manifest = Manifest(**dict(draft) | rest)
    (folder / MANIFEST_NAME).write_text(manifest.model_dump_json(), encoding="utf-8")
    return Bundle(folder, manifest)


def _list_files(folder: Path) -> dict[str, FileEntry]:
    return {
        path.relative_to(folder).as_posix(): FileEntry(
            size_bytes=path.stat().st_size, sha256=sha256_of(path)
        )
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


@cache
def tool_versions() -> dict[str, str]:
    versions = {"edgekit": __version__}
    for tool in _TOOLS:
        try:
            versions[tool] = version(tool)
        except PackageNotFoundError:  # An extra, or installed under another name.
            continue
    return versions
