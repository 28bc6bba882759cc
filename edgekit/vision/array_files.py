"""NumPy's files, without pickles."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.files.writing import SIGNATURE, FileKind, replacing

MAX_ARRAY_BYTES = 2 << 30
ARRAYS = FileKind("an archive of named arrays", (".npz",))


def read_arrays(path: Path) -> dict[str, Array] | Array:
    """Returns the named arrays of an ``.npz``, or the one of an ``.npy``."""
    try:
        loaded = np.load(path.expanduser(), mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return np.array(loaded)
        with loaded:
            if sum(entry.file_size for entry in loaded.zip.infolist()) > MAX_ARRAY_BYTES:
                raise InputError(f"{path} holds more than {MAX_ARRAY_BYTES >> 30} GiB of arrays.")
            arrays = dict(loaded)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a .npy or .npz file of plain arrays.") from error
    return arrays["arr_0"] if list(arrays) == ["arr_0"] else arrays


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes an ``.npz``.

    Unlike ``np.savez``, this takes any name, and writes equal bytes for equal arrays.
    """
    with replacing(path, ARRAYS) as output, zipfile.ZipFile(output, "w") as archive:
        archive.comment = SIGNATURE.encode()
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
