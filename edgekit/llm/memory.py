"""A language model's peak memory, which the native library predicts from its manifest."""

import os
from dataclasses import dataclass

from edgekit.binding import library as c
from edgekit.bundle.folder import Bundle
from edgekit.llm.loading import native_options, python_bytes
from edgekit.llm.options import LoadOptions

UNPREDICTED = "edgekit predicts memory only for cpu and onnx bundles without pictures"


@dataclass(frozen=True)
class Memory:
    """A model's memory when its cache is full."""

    context: int
    kv_cache_bytes: int
    #: The peak of a Python process that runs only this model.
    peak_bytes: int | None


def predict_memory(bundle: Bundle, context: int) -> Memory:
    options, found = native_options(bundle, 1, LoadOptions(context=context)), c.Memory()
    c.checked(c.library().edgekit_predict_memory, os.fsencode(bundle.folder), options, found)
    peak_bytes = found.peak_bytes + python_bytes(bundle) if found.peak_bytes else None
    return Memory(found.context, found.kv_cache_bytes, peak_bytes)
