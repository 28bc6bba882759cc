"""Quantize, compile, verify and run models for phones and edge boards.

The names in ``__all__`` are the whole public API. They load on first use, so that importing
the package costs nothing and a device needs none of the conversion libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgekit._errors import (
    BundleError,
    ContextOverflowError,
    EdgekitError,
    InputError,
    VerificationError,
)

if TYPE_CHECKING:
    from edgekit._load import load
    from edgekit._text.model import TextModel
    from edgekit._text.replies import Reply
    from edgekit._vision.classifier import Classifier, Prediction
    from edgekit._vision.segmenter import Segmentation, Segmenter
    from edgekit._vision.tensor_model import TensorModel
    from edgekit_agents.bench import bench
    from edgekit_converters.pipeline import convert

__version__ = "0.1.0"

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
    "Classifier": "edgekit._vision.classifier",
    "Prediction": "edgekit._vision.classifier",
    "Reply": "edgekit._text.replies",
    "Segmentation": "edgekit._vision.segmenter",
    "Segmenter": "edgekit._vision.segmenter",
    "TensorModel": "edgekit._vision.tensor_model",
    "TextModel": "edgekit._text.model",
    "bench": "edgekit_agents.bench",
    "convert": "edgekit_converters.pipeline",
    "load": "edgekit._load",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgekit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
