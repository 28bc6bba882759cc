"""A graph's records in the manifest: its preprocessing, and what a device needs to check it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit._arrays import Array
from edgekit._bundle.vision import Expected, Preprocess, Probe
from edgekit._vision.array_files import write_arrays
from edgekit._vision.self_check import probe_error
from edgekit_converters.graphs.samples import Item

_PROBE_VALUES = 1024
# Another CPU rounds in another order, and in an integer graph that changes many codes.
_PROBE_ROOM, _LEAST_PROBE_ERROR = 2.5, 1e-3


def uncropped(recipe: Preprocess) -> Preprocess:
    """A mask covers the whole picture, so a segmenter must see all of it."""
    return recipe.model_copy(update={"resize": recipe.size, "fit": "stretch"})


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
