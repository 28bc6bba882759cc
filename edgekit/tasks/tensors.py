"""The task ``tensors``: named arrays in, named arrays out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import Manifest, Port, TaskName
from edgekit.bundle.vision import Probe
from edgekit.bundle.watching import ModelLock
from edgekit.common.arrays import Array
from edgekit.engines.engine import Engine, open_engine
from edgekit.errors import EdgekitError, InputError
from edgekit.llm.options import LoadOptions
from edgekit.split.graph import open_split
from edgekit.tasks import Task
from edgekit.vision.array_files import read_arrays
from edgekit.vision.pictures import Picture, open_picture
from edgekit.vision.preprocess import preprocess


class TensorModel:
    """A loaded model that is one graph. Calls from several threads take turns."""

    def __init__(self, manifest: Manifest, graph: Engine) -> None:
        self._graph, self._manifest, self._recipe = graph, manifest, manifest.preprocess
        self._part = manifest.parts[0]
        self._lock = ModelLock()
        first, *others = self._part.inputs
        self._first = first.name
        #: Describes a bare array that can go in as it is. Fitting would add a few percent to a
        #: small model.
        self._fit = None if others else (tuple(first.shape), np.dtype(first.dtype), True)

    @property
    def inputs(self) -> dict[str, tuple[str, list[int | str]]]:
        """The type and the shape of each."""
        return {port.name: (port.dtype, list(port.shape)) for port in self._part.inputs}

    @property
    def outputs(self) -> dict[str, tuple[str, list[int | str]]]:
        return {port.name: (port.dtype, list(port.shape)) for port in self._manifest.outputs}

    def run(self, inputs: Mapping[str, Any] | Array) -> dict[str, Array]:
        """Computes the outputs, by name. A model with one input also takes the bare array."""
        if type(inputs) is np.ndarray and self._fits(inputs):
            fitted = {self._first: inputs}
        else:
            fitted = fitted_inputs(self._part.inputs, inputs)
        with self._lock:
            return self._graph.compute(fitted)

    def _fits(self, array: Array) -> bool:
        return self._fit == (array.shape, array.dtype, array.flags.c_contiguous)

    def preprocess(self, image: Picture) -> Array:
        """Returns the input that the bundle's preprocessing makes of a picture."""
        if self._recipe is None:
            raise InputError(
                "This bundle takes arrays. For pictures, convert it with `preprocess=`."
            )
        picture = open_picture(image, max(self._recipe.resize))
        return preprocess(picture, self._recipe, self._part.inputs[0].dtype)


def probe_inputs(folder: Path, probe: Probe, model: TensorModel) -> Mapping[str, Array] | Array:
    path = folder / probe.input
    return read_arrays(path) if path.suffix == ".npz" else model.preprocess(path)


def fitted_inputs(ports: Sequence[Port], given: Mapping[str, Any] | Array) -> dict[str, Array]:
    """Contiguous arrays of the ports' types. A cast that would change values is refused."""
    arrays = given if isinstance(given, Mapping) else {ports[0].name: given}
    if set(arrays) != {port.name for port in ports}:
        raise InputError(
            f"The model takes {', '.join(port.name for port in ports)}, and was given "
            f"{', '.join(map(str, arrays)) or 'nothing'}."
        )
    fitted: dict[str, Array] = {}
    open_sizes: dict[str, int] = {}
    for port in ports:
        array, dtype = np.asarray(arrays[port.name]), np.dtype(port.dtype)
        _check_shape(port, list(array.shape), open_sizes)
        is_number = array.dtype.kind in "biuf"
        if not (is_number and (dtype.kind == "f" or np.array_equal(array.astype(dtype), array))):
            raise InputError(f"{port.name} holds {array.dtype} values that are not {dtype}.")
        fitted[port.name] = np.asarray(array, dtype, order="C")
    return fitted


def _check_shape(port: Port, shape: list[int], open_sizes: dict[str, int]) -> None:
    """``open_sizes`` has those that earlier inputs settled, and gets this one's."""
    problem = f"{port.name} has the shape {shape}, and the model takes {port.shape}"
    pairs = list(zip(port.shape, shape, strict=False))
    if len(shape) != len(port.shape) or any(type(a) is int and a != b for a, b in pairs):
        raise InputError(f"{problem}. Shapes are fixed when a model is converted.")
    for name, size in ((name, size) for name, size in pairs if isinstance(name, str)):
        least, most = port.limits.get(name, (1, None))
        if not least <= size <= (most or size):
            allowed = f"from {least} to {most}" if most else f"at least {least}"
            raise InputError(f"{problem}, where {name} is {allowed}.")
        if open_sizes.setdefault(name, size) != size:
            raise InputError(f"{problem}, where {name} is {open_sizes[name]} as elsewhere.")


def finite(outputs: dict[str, Array]) -> dict[str, Array]:
    if not all(np.isfinite(output).all() for output in outputs.values()):
        raise EdgekitError("The model's output for this picture is not finite.")
    return outputs


class Tensors(Task):
    name: TaskName = "tensors"
    noun = "a model of plain tensors"
    model_class: type[TensorModel] = TensorModel
    run_options = frozenset({"inputs", "output"})

    def load(self, bundle: Bundle, threads: int, options: LoadOptions) -> TensorModel:
        self.refuse_options(options)
        manifest = bundle.manifest
        engine: Engine
        if manifest.split:
            engine = open_split(bundle, threads, options)
        else:
            engine = open_engine(bundle.folder, manifest.parts[0], threads=threads)
        model = self.model_class(manifest, engine)
        model._lock.watch(bundle)
        return model


TASK = Tensors()
