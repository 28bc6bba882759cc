"""A language model's peak memory, predicted from its manifest, and caches that fit a budget."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import LayerRecord
from edgekit.bundle.text import Text
from edgekit.errors import InputError, warn
from edgekit.files.schema import changed
from edgekit.llm.decoders.recurrent import snapshots_of
from edgekit.native.binding import RUNTIME

UNPREDICTED = "edgekit predicts memory only for cpu and onnx bundles without pictures"

#: By runtime, Python with NumPy and that runtime's library.
_PYTHON_BYTES = {RUNTIME: 60e6, "onnxruntime": 75e6}
_TOKENIZER_PER_FILE_BYTE = 17
_BYTES_PER_BLOCK = 16  # Its scale as loaded, and the kernel's scale and sums.
_LIVE_ACTIVATIONS = 4
#: The share of a budget that is left for the error of the prediction.
_SPARE = 0.05
_FEWEST_SLOTS, _FEWEST_DRAFT_SLOTS = 64, 256


@dataclass(frozen=True)
class Memory:
    """A model's memory when its cache is full."""

    context: int
    kv_cache_bytes: int
    #: The peak of a Python process that runs only this model.
    peak_bytes: int | None


@dataclass(frozen=True)
class Slots:
    """The tokens that each KV cache holds."""

    model: int
    draft: int


def _cache_bytes(text: Text, tokens: int, *, evicts: bool = False) -> int:
    """A window layer on the CPU engine keeps only so many tokens, unless the cache evicts."""
    floats = sum(
        2
        * cache.heads
        * cache.head_dim
        * (tokens if evicts else min(tokens, cache.slots or tokens))
        for cache in text.kv_cache.shapes
    )
    return floats * np.dtype(text.kv_cache.dtype).itemsize


def _tokens_within(free_bytes: float, text: Text, wanted: int, *, evicts: bool) -> int:
    """Returns how many of the wanted tokens fit."""
    size = partial(_cache_bytes, text, evicts=evicts)
    return bisect_right(range(1, wanted + 1), free_bytes, key=size)


def _loaded_bytes(layer: LayerRecord) -> float:
    """ONNX Runtime packs a copy of each matrix, and reads the embedding from its file."""
    rows, columns = layer.shape
    codes = rows * (columns + layer.padding) * layer.bits / 8
    if layer.name.startswith("embedding"):
        return codes
    blocks = rows * math.ceil(columns / layer.block_size) if layer.block_size else 0
    return codes + _BYTES_PER_BLOCK * blocks + 4 * rows * len(layer.hot_channels)


def _model_bytes(bundle: Bundle) -> float | None:
    manifest, text = bundle.manifest, bundle.decoder.text
    part, *others = manifest.parts
    if others or part.processor != "cpu" or part.runtime not in _PYTHON_BYTES:
        return None
    layers = {layer.name: layer for layer in manifest.layers}
    inner = [
        layer.shape[0]
        for layer in layers.values()
        if layer.outputs and layer.name.startswith("layers.")
    ]
    activations = 4 * _LIVE_ACTIVATIONS * text.chunk * max(inner, default=0)
    state = 4 * sum(map(math.prod, text.recurrent_states))
    states = (1 + snapshots_of(state)) * state
    if part.runtime == RUNTIME:  # It maps its file, and copies nothing.
        return manifest.files[part.files[0]].size_bytes + activations / 2 + states
    if "head" in layers:
        layers.setdefault("embedding", changed(layers["head"], name="embedding"))
    return sum(map(_loaded_bytes, layers.values())) + activations + states


def _process_bytes(bundle: Bundle) -> float:
    tokenizer = bundle.manifest.files[bundle.decoder.text.tokenizer]
    return (
        _PYTHON_BYTES[bundle.manifest.parts[0].runtime]
        + _TOKENIZER_PER_FILE_BYTE * tokenizer.size_bytes
    )


def predict_memory(bundle: Bundle, context: int) -> Memory:
    cache, model = _cache_bytes(bundle.decoder.text, context), _model_bytes(bundle)
    peak = None if model is None else round(_process_bytes(bundle) + model + cache)
    return Memory(context, cache, peak)


def fitted(
    bundle: Bundle, draft: Bundle | None, wanted: Slots, budget_bytes: float, *, evicts: bool
) -> Slots:
    """Shrinks the caches to fit a budget.

    The model's own cache comes first. The draft gets what is left, or is dropped.
    """

    def model_bytes(of: Bundle) -> float:
        if (size := _model_bytes(of)) is None:
            raise InputError(
                f"`memory_budget=` needs the memory of {of.folder}, and {UNPREDICTED}. "
                "Set `context=` or `kv_budget=` instead."
            )
        return size

    fixed = model_bytes(bundle) + _process_bytes(bundle)
    text = bundle.decoder.text
    free, fewest = budget_bytes * (1 - _SPARE) - fixed, min(wanted.model, _FEWEST_SLOTS)
    if (slots := _tokens_within(free, text, wanted.model, evicts=evicts)) < fewest:
        least = math.ceil((fixed + _cache_bytes(text, fewest)) / (1 - _SPARE) / 1e6)
        raise InputError(
            f"{bundle.folder} needs a memory budget of {least:,} MB or more, and was given "
            f"{budget_bytes / 1e6:,.0f} MB. Use fewer bits or a smaller model."
        )
    if slots < wanted.model:
        warn(f"The memory budget holds {slots:,} of {wanted.model:,} tokens.")
    if draft is None:
        return Slots(slots, 0)
    free -= _cache_bytes(text, slots, evicts=evicts) + model_bytes(draft)
    draft_slots = _tokens_within(free, draft.decoder.text, wanted.draft, evicts=True)
    if draft_slots < min(wanted.draft, _FEWEST_DRAFT_SLOTS):
        warn(
            "The memory budget leaves no room for the draft, so it is not used. "
            "A smaller `context=` or `kv_budget=` would make some."
        )
        return Slots(slots, 0)
    return Slots(slots, draft_slots)
