"""Checking a graph against the input and the float outputs that its bundle carries."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from edgekit.bundle.vision import Expected, Probe
from edgekit.common.arrays import Array
from edgekit.tasks.tensors import TensorModel
from edgekit.vision.array_files import read_arrays


def probe_inputs(folder: Path, probe: Probe, model: TensorModel) -> Mapping[str, Array] | Array:
    path = folder / probe.input
    return read_arrays(path) if path.suffix == ".npz" else model.preprocess(path)


def probe_error(expected: Sequence[Expected], outputs: Iterable[Array]) -> float:
    """The largest, over the outputs, of the error's norm over that of the expected values."""
    errors = [0.0]
    for wanted, output in zip(expected, outputs, strict=False):
        truth, ours = np.array(wanted.values), output.ravel()[:: wanted.stride]
        if ours.shape != truth.shape:
            return np.inf
        errors.append(float(np.linalg.norm(ours - truth) / (np.linalg.norm(truth) + 1e-12)))
    return float(np.max(errors))
