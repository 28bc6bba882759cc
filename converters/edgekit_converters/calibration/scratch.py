"""Arrays that wait on disk, so that memory holds one layer whatever the model's size."""

from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

import numpy as np

from edgekit.common.arrays import Array
from edgekit_converters.models.formats import Matrix
from edgekit_converters.quantizers.compensation import Compensation

_KINDS = {kind.__name__: kind for kind in (*get_args(Matrix), Compensation)}


class Scratch:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, key: str, array: Array) -> None:
        # Through savez, as np.save loses the errno of a full disk.
        np.savez(self._path(key), values=array)

    def get(self, key: str) -> Array:
        with np.load(self._path(key)) as stored:
            return np.asarray(stored["values"])

    def put_fields(self, key: str, record: Matrix | Compensation) -> None:
        values = {f.name: getattr(record, f.name) for f in fields(record)}
        present = {name: value for name, value in values.items() if value is not None}
        present.pop("bands", None)  # Only the last rounding, which is never kept, makes bands.
        np.savez(self._path(key), kind=type(record).__name__, **present)

    def get_fields(self, key: str) -> Any:
        with np.load(self._path(key)) as stored:
            values = {name: v if v.ndim else v.item() for name, v in stored.items()}
        return _KINDS[values.pop("kind")](**values)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"
