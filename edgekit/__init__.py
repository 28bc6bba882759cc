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
    VerificationError,
)
from edgekit.version import __version__ as __version__

if TYPE_CHECKING:
    from edgekit.llm.replies import Reply
    from edgekit.loading import load
    from edgekit.tasks.classification import Classifier, Prediction
    from edgekit.tasks.segmentation import Segmentation, Segmenter
    from edgekit.tasks.tensors import TensorModel
    from edgekit.tasks.text import TextModel
    from edgekit_agents.measuring.bench import bench
    from edgekit_converters.pipeline.conversion import convert

__all__ = [
    "BundleError",
    "Classifier",
    "ContextOverflowError",
    "EdgekitError",
    "InputError",
    "Prediction",
    "Reply",
    "Segmentation",
    "Segmenter",
    "TensorModel",
    "TextModel",
    "VerificationError",
    "bench",
    "convert",
    "load",
]

_HOMES = {
    "Classifier": "edgekit.tasks.classification",
    "Prediction": "edgekit.tasks.classification",
    "Reply": "edgekit.llm.replies",
    "Segmentation": "edgekit.tasks.segmentation",
    "Segmenter": "edgekit.tasks.segmentation",
    "TensorModel": "edgekit.tasks.tensors",
    "TextModel": "edgekit.tasks.text",
    "bench": "edgekit_agents.measuring.bench",
    "convert": "edgekit_converters.pipeline.conversion",
    "load": "edgekit.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgekit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
