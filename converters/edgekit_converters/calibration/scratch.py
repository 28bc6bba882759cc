"""Arrays that wait on disk, so that memory holds one layer whatever the model's size."""

from dataclasses import fields
from pathlib import Path
from typing import get_args

import numpy as np

from edgekit.common.arrays import Array
from edgekit_converters.quantizers.formats import Matrix

_KINDS: dict[str, type[Matrix]] = {kind.__name__: kind for kind in get_args(Matrix)}


class Scratch:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, key: str, array: Array) -> None:
        # Through savez, as np.save loses the errno of a full disk.
        np.savez(self._path(key), values=array)

    def get(self, key: str) -> Array:
        with np.load(self._path(key)) as stored:
            return np.asarray(stored["values"])

    def put_matrix(self, key: str, matrix: Matrix) -> None:
        values = {f.name: getattr(matrix, f.name) for f in fields(matrix)}
        present = {name: value for name, value in values.items() if value is not None}
        np.savez(self._path(key), kind=type(matrix).__name__, **present)

    def get_matrix(self, key: str) -> Matrix:
        with np.load(self._path(key)) as stored:
            values = {name: v if v.ndim else v.item() for name, v in stored.items()}
        return _KINDS[values.pop("kind")](**values)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"
