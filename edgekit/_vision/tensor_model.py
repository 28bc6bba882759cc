"""A model that is one graph: named arrays in, named arrays out."""

from collections.abc import Mapping, Sequence
from threading import Lock
from typing import Any

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.manifest import Manifest, Port
from edgekit._engines.graph import Graph
from edgekit._errors import InputError
from edgekit._vision.pictures import Picture, open_picture
from edgekit._vision.preprocess import preprocess


class TensorModel:
    """Calls from several threads take turns."""

    def __init__(self, manifest: Manifest, graph: Graph) -> None:
        self._graph, self._part, self._recipe = graph, manifest.parts[0], manifest.preprocess
        self._lock = Lock()
        first, *others = self._part.inputs
        self._first = first.name
        #: Of a bare array that goes in as it is. Fitting would add a few percent to a small model.
        self._fit = None if others else (tuple(first.shape), np.dtype(first.dtype), True)

    @property
    def inputs(self) -> dict[str, tuple[str, list[int | str]]]:
        """The type and the shape of each."""
        return {port.name: (port.dtype, list(port.shape)) for port in self._part.inputs}

    @property
    def outputs(self) -> dict[str, tuple[str, list[int | str]]]:
        return {port.name: (port.dtype, list(port.shape)) for port in self._part.outputs}

    def run(self, inputs: Mapping[str, Any] | Array) -> dict[str, Array]:
        """A model with one input also takes the bare array."""
        if type(inputs) is np.ndarray and self._fit == (
            inputs.shape,
            inputs.dtype,
            inputs.flags.c_contiguous,
        ):
            fitted = {self._first: inputs}
        else:
            fitted = fitted_inputs(self._part.inputs, inputs)
        with self._lock:
            return self._graph.compute(fitted)

    def preprocess(self, image: Picture) -> Array:
        """The input that the bundle's preprocessing makes of a picture."""
        if self._recipe is None:
            raise InputError("This bundle takes arrays. For pictures, convert with --preprocess.")
        picture = open_picture(image, max(self._recipe.resize))
        return preprocess(picture, self._recipe, self._part.inputs[0].dtype)


def fitted_inputs(ports: Sequence[Port], given: Mapping[str, Any] | Array) -> dict[str, Array]:
    """Contiguous arrays of the ports' types. A cast that would change values is refused."""
    arrays = given if isinstance(given, Mapping) else {ports[0].name: given}
    if set(arrays) != {port.name for port in ports}:
        raise InputError(
            f"The model takes {', '.join(port.name for port in ports)}, and was given "
            f"{', '.join(map(str, arrays)) or 'nothing'}."
        )
    fitted = {}
    for port in ports:
        array, dtype = np.asarray(arrays[port.name]), np.dtype(port.dtype)
        if list(array.shape) != port.shape:
            raise InputError(
                f"{port.name} has the shape {list(array.shape)}, and the model takes {port.shape}. "
                "Shapes are fixed by `convert --shape`."
            )
        if array.dtype.kind not in "biuf" or (
            dtype.kind != "f" and not np.array_equal(array.astype(dtype), array)
        ):
            raise InputError(f"{port.name} holds {array.dtype} values that are not {dtype}.")
        fitted[port.name] = np.asarray(array, dtype, order="C")
    return fitted
