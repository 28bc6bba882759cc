"""Checking a model's logits against the reference in its bundle."""

import hashlib

import numpy as np

from edgekit.bundle.verification import Reference
from edgekit.common.arrays import Array

_SMALLEST = 1e-9


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return np.asarray(shifted)


def reference_kl(reference: Reference, logits: Array) -> float:
    """Returns mean KL from the float model over its likeliest tokens, with all others as one
    outcome.
    """
    rows = len(logits)
    ours = np.take_along_axis(log_softmax(logits), np.array(reference.top_ids[:rows]), axis=1)
    p, q = _with_rest(np.array(reference.top_log_probs[:rows])), _with_rest(ours.astype(float))
    return float((p * np.log(p / q)).sum(axis=1).mean())


def _with_rest(log_probs: Array) -> Array:
    top = np.exp(log_probs)
    return np.column_stack([top, 1 - top.sum(axis=1)]).clip(min=_SMALLEST)


def logits_hash(logits: Array) -> str:
    """Returns the SHA-256 of the rows as little-endian float32."""
    return hashlib.sha256(np.ascontiguousarray(logits, "<f4").data).hexdigest()
