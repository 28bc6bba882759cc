"""Quantize, compile, verify and run models for phones and edge boards.

The names in ``__all__`` are the whole public API. They load on first use, so that importing
the package costs nothing and a device needs none of the conversion libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgekit.errors import (
    BundleError,
    ContextOverflowError,
    EdgekitError,
    InputError,
    LinkError,
    VerificationError,
)
from edgekit.version import __version__ as __version__

if TYPE_CHECKING:
    from edgekit.binding.frames import Frame
    from edgekit.llm.replies import Reply, ToolCall
    from edgekit.loading import load
    from edgekit.tasks.classification import Classifier, Prediction
    from edgekit.tasks.detection import Detection, Detector
    from edgekit.tasks.embedding import Embedder
    from edgekit.tasks.image_to_image import ImageModel
    from edgekit.tasks.segmentation import Segmentation, Segmenter
    from edgekit.tasks.tensors import TensorModel
    from edgekit.tasks.text import TextModel
    from edgekit_agents.measuring.bench import bench
    from edgekit_converters.pipeline.conversion import convert

__all__ = [
    "BundleError",
    "Classifier",
    "ContextOverflowError",
    "Detection",
    "Detector",
    "EdgekitError",
    "Embedder",
    "Frame",
    "ImageModel",
    "InputError",
    "LinkError",
    "Prediction",
    "Reply",
    "Segmentation",
    "Segmenter",
    "TensorModel",
    "TextModel",
    "ToolCall",
    "VerificationError",
    "bench",
    "convert",
    "load",
]

#: The module of each name that is not loaded yet.
_HOMES = {
    "edgekit.binding.frames": ["Frame"],
    "edgekit.llm.replies": ["Reply", "ToolCall"],
    "edgekit.tasks.embedding": ["Embedder"],
    "edgekit.loading": ["load"],
    "edgekit.tasks.classification": ["Classifier", "Prediction"],
    "edgekit.tasks.segmentation": ["Segmentation", "Segmenter"],
    "edgekit.tasks.detection": ["Detection", "Detector"],
    "edgekit.tasks.image_to_image": ["ImageModel"],
    "edgekit.tasks.tensors": ["TensorModel"],
    "edgekit.tasks.text": ["TextModel"],
    "edgekit_agents.measuring.bench": ["bench"],
    "edgekit_converters.pipeline.conversion": ["convert"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'edgekit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
