"""One input and its float outputs, which a graph's bundle carries for a device's self-check."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit.bundle.vision import Expected, Probe
from edgekit.common.arrays import Array
from edgekit.vision.array_files import write_arrays
from edgekit.vision.self_check import probe_error
from edgekit_converters.calibration.samples import Item

_PROBE_VALUES = 1024
# Another CPU rounds in another order, and in an integer graph that changes many codes.
_PROBE_ROOM, _LEAST_PROBE_ERROR = 2.5, 1e-3


def write_probe(
    folder: Path, item: Item, truths: Mapping[str, Array], outputs: Mapping[str, Array]
) -> Probe:
    """The bound follows from how far the bundle's own ``outputs`` are from the float model's."""
    if isinstance(item, Image.Image):
        item.save(folder / (name := "probe.png"))
    else:
        write_arrays(folder / (name := "probe.npz"), item)
    expected = []
    for truth in truths.values():
        stride = truth.size // _PROBE_VALUES | 1
        values = np.nan_to_num(truth.ravel()[::stride].astype(float))
        expected.append(Expected(stride=stride, values=values.tolist()))
    error = probe_error(expected, outputs.values())
    bound = max(_PROBE_ROOM * error, _LEAST_PROBE_ERROR) if np.isfinite(error) else 1
    return Probe(input=name, expected=expected, max_error=bound)
