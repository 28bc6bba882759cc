"""The input with which a device checks a graph. It is seeded, so it tells nothing of the user's."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit.binding.library import RUNTIME
from edgekit.bundle.manifest import Part
from edgekit.bundle.vision import Expected, Pattern, Probe, RecordedBits
from edgekit.common.arrays import Array
from edgekit.common.host import default_threads
from edgekit.engines.engine import open_engine
from edgekit.errors import InputError
from edgekit.files.schema import changed
from edgekit.runner.references import filled, outputs_hash, probe_error
from edgekit.vision.array_files import write_arrays
from edgekit_converters.calibration.samples import InputMaker, Item
from edgekit_converters.models.workbench import Run

_SEED = 40_000
_VALUES = 1024
#: A prime, so that the rows and channels of a repeated pattern differ.
_PATTERN_VALUES = 251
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


def with_bits(probe: Probe, folder: Path, part: Part, sample: Mapping[str, Array]) -> Probe:
    """Records the bits of a graph on edgekit's engine, for patterns of the probe's own values."""
    if part.runtime != RUNTIME:
        return probe
    patterns = {port.name: _pattern_of(sample[port.name]) for port in part.inputs}
    engine = open_engine(folder, part, threads=default_threads())
    outputs = engine.compute({name: filled(pattern) for name, pattern in patterns.items()})
    digest = outputs_hash(outputs[port.name] for port in part.outputs)
    return changed(probe, bits=RecordedBits(inputs=[*patterns.values()], outputs_sha256=digest))


def _pattern_of(array: Array) -> Pattern:
    chosen = np.random.default_rng(_SEED).permutation(array.ravel())[:_PATTERN_VALUES]
    return Pattern(shape=list(array.shape), values=[float(f"{value:.4g}") for value in chosen])
