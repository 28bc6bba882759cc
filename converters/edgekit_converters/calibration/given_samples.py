"""Samples that a Python caller holds in memory, written to where a recipe can name them."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.errors import InputError
from edgekit.vision.array_files import write_arrays

#: No more are read of an iterator, which may be endless.
MOST_SAMPLES = 4096


@contextmanager
def samples_on_disk(options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives the options, with a temporary folder in the place of each collection of samples."""
    with ExitStack() as stack:
        changed = dict(options)
        for key in ("calibration", "verify_data"):
            samples = options.get(key)
            if isinstance(samples, Iterable) and not isinstance(samples, str | os.PathLike):
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="edgekit-"))
                changed[key] = _written(samples, key, Path(folder, "the given samples"))
        yield changed


def _written(samples: Iterable[Any], key: str, folder: Path) -> Path:
    folder.mkdir()
    every = [samples] if isinstance(samples, Mapping) else samples  # A mapping's arrays are stacks.
    for number, sample in enumerate(itertools.islice(every, MOST_SAMPLES)):
        row = sample if isinstance(sample, list | tuple) else [sample]
        named = (
            sample if isinstance(sample, Mapping) else {f"arr_{n}": x for n, x in enumerate(row)}
        )
        arrays = {
            str(name): np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            for name, value in named.items()
        }
        if any(array.dtype.kind not in "biuf" for array in arrays.values()):
            raise InputError(f"`{key}=` takes a path, or samples that are arrays of numbers.")
        write_arrays(folder / f"{number:05}.npz", arrays)
    return folder
