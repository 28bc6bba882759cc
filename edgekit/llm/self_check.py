"""Checking a loaded model against the reference outputs that its bundle carries."""

import numpy as np

from edgekit.bundle.manifest import Reference
from edgekit.common.arrays import Array

_SMALLEST = 1e-9


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return np.asarray(shifted)


def reference_kl(reference: Reference, logits: Array) -> float:
    """Mean KL from the float model over its likeliest tokens, with all others as one outcome."""
    rows = len(logits)
    ours = np.take_along_axis(log_softmax(logits), np.array(reference.top_ids[:rows]), axis=1)
    p, q = (
        _with_rest(np.array(side, np.float64)) for side in (reference.top_log_probs[:rows], ours)
    )
    return float((p * np.log(p / q)).sum(axis=1).mean())


def _with_rest(log_probs: Array) -> Array:
    top = np.exp(log_probs)
    return np.column_stack([top, 1 - top.sum(axis=1)]).clip(min=_SMALLEST)
