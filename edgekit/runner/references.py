"""Checking a graph's outputs against the reference in its bundle."""

from collections.abc import Iterable, Sequence

import numpy as np

from edgekit.bundle.vision import Expected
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
