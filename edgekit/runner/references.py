"""Checking a graph's outputs against the reference in its bundle."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from edgekit.bundle.vision import Expected, Pattern
from edgekit.common.arrays import Array


def probe_error(expected: Sequence[Expected], outputs: Iterable[Array]) -> float:
    """Returns the largest, over the outputs, of the error's norm over that of the expected
    values.
    """
    errors = [0.0]
    for wanted, output in zip(expected, outputs, strict=False):
        truth, ours = np.array(wanted.values), output.ravel()[:: wanted.stride]
        if ours.shape != truth.shape:
            return np.inf
        errors.append(float(np.linalg.norm(ours - truth) / (np.linalg.norm(truth) + 1e-12)))
    return float(np.max(errors))


def filled(pattern: Pattern) -> Array:
    return np.resize(np.array(pattern.values, np.float32), pattern.shape)


def outputs_hash(outputs: Iterable[Array]) -> str:
    """Returns the hash that ``RecordedBits`` describes."""
    floats = np.concatenate([output.ravel() for output in outputs]).astype("<f4")
    floats[np.isnan(floats)] = np.inf
    return hashlib.sha256(floats.tobytes()).hexdigest()
