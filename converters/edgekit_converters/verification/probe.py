"""The input with which a device checks a graph. It is seeded, so it tells nothing of the user's."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit.bundle.vision import Expected, Probe
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.runner.references import probe_error
from edgekit.vision.array_files import write_arrays
from edgekit_converters.calibration.samples import InputMaker, Item
from edgekit_converters.models.workbench import Run

_SEED = 40_000
_VALUES = 1024
# Another CPU rounds in another order, and in an integer graph that changes many codes.
_ROOM, _LEAST_ERROR = 2.5, 1e-3


def probe_input(maker: InputMaker, run: Run) -> Item:
    """Returns a drawing, or noise. Of a module's example, only the shapes are used."""
    blanks = [{name: np.zeros_like(x) for name, x in each.items()} for each in maker.examples]
    noise = replace(maker, examples=blanks).made_up(_SEED)
    if isinstance(noise, Image.Image):
        return noise
    with suppress(InputError):
        if all(np.isfinite(output).all() for output in run(noise).values()):
            return noise
    # A logarithm, a root, a divisor or a length needs values above zero.
    return {name: np.asarray(_above_zero(values), values.dtype) for name, values in noise.items()}


def _above_zero(noise: Array) -> Array:
    return 1 / (1 + np.exp(-noise)) if noise.dtype.kind == "f" else np.ones_like(noise)


def write_probe(
    folder: Path, item: Item, truths: Mapping[str, Array], outputs: Mapping[str, Array]
) -> Probe:
    """Stores an input with the float model's outputs, for devices to check.

    The bound follows from how far the bundle's own ``outputs`` are from the float model's.
    """
    if isinstance(item, Image.Image):
        item.save(folder / (name := "probe.png"))
    else:
        write_arrays(folder / (name := "probe.npz"), item)
    expected = []
    for truth in truths.values():
        stride = truth.size // _VALUES | 1
        values = np.nan_to_num(truth.ravel()[::stride].astype(float))
        expected.append(Expected(stride=stride, values=values.tolist()))
    error = probe_error(expected, outputs.values())
    bound = max(_ROOM * error, _LEAST_ERROR) if np.isfinite(error) else 1
    return Probe(input=name, expected=expected, max_error=bound)
