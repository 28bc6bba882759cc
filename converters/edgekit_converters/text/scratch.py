"""Arrays that wait on disk, so that memory holds one layer whatever the model's size."""

from dataclasses import fields
from pathlib import Path

import numpy as np

from edgekit._arrays import Array
from edgekit_converters.quantizers.formats import Matrix


class Scratch:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._kinds: dict[str, type[Matrix]] = {}

    def put(self, key: str, array: Array) -> None:
        # Through savez, as np.save loses the errno of a full disk.
        np.savez(self._path(key), values=array)

    def get(self, key: str) -> Array:
        with np.load(self._path(key)) as stored:
            return np.asarray(stored["values"])

    def put_matrix(self, key: str, matrix: Matrix) -> None:
        self._kinds[key] = type(matrix)
        np.savez(self._path(key), **{f.name: getattr(matrix, f.name) for f in fields(matrix)})

    def get_matrix(self, key: str) -> Matrix:
        with np.load(self._path(key)) as stored:
            return self._kinds[key](**{k: v if v.ndim else v.item() for k, v in stored.items()})

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"
