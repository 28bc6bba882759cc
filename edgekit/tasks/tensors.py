"""The task ``tensors``: named arrays in, named arrays out."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.binding.frames import Frame
from edgekit.binding.library import RUNTIME
from edgekit.binding.vision import GraphModel
from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import Manifest, Port, TaskName
from edgekit.bundle.vision import Probe
from edgekit.bundle.watching import ModelLock
from edgekit.common.arrays import Array
from edgekit.engines.engine import Engine, open_engine
from edgekit.errors import BundleError, InputError
from edgekit.llm.options import LoadOptions
from edgekit.split.graph import open_split
from edgekit.tasks import Task
from edgekit.vision.array_files import read_arrays
from edgekit.vision.pictures import Picture, open_frame


class _NativeGraph:
    """A bundle's graph on edgekit's engine, which shares its threads with the pictures' work."""

    processor = "cpu"

    def __init__(self, bundle: Bundle, threads: int) -> None:
        manifest = bundle.manifest
        self._part = manifest.parts[0]
        described = {
            "task": manifest.task,
            "parts": [self._part.model_dump()],
            **vars(manifest.meaning),
        }
        self.model = GraphModel(bundle.folder, described, threads)

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs = self.model.run_tensors([inputs[port.name] for port in self._part.inputs])
        if len(outputs) != len(self._part.outputs):
            raise BundleError("The bundle's program has other outputs than its manifest names.")
        return {port.name: output for port, output in zip(self._part.outputs, outputs, strict=True)}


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
        frame = self._opened(image)[0]
        with self._lock:
            return self._native.input_for(frame, self._part.inputs[0].dtype)

    def _opened(self, image: Picture) -> tuple[Frame, tuple[int, int]]:
        if self._recipe is None:
            raise InputError(
                "This bundle takes arrays. For pictures, convert it with `preprocess=`."
            )
        return open_frame(image, max(self._recipe.resize))

    @cached_property
    def _native(self) -> GraphModel:
        """The library's model, which does all that comes before and after the graph."""
        if isinstance(self._graph, _NativeGraph):
            return self._graph.model
        manifest, dtype = self._manifest, self._part.inputs[0].dtype
        return GraphModel.without_graph(manifest.task, dtype, **vars(manifest.meaning))

    def _predicted(
        self, frame: Frame, output: Array | None = None, **request: Any
    ) -> dict[str, Any]:
        with self._lock:
            return self._native.run(
                "predict", request, frame=frame, output=output, compute=self._outputs_for
            )

    def _outputs_for(self, floats: Array) -> list[Array] | None:
        """Computes a picture's input, if the graph is on another runtime."""
        return list(self.run(floats.astype(self._part.inputs[0].dtype, copy=False)).values())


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
        elif manifest.parts[0].runtime == RUNTIME:
            engine = _NativeGraph(bundle, threads)
        else:
            engine = open_engine(bundle.folder, manifest.parts[0], threads=threads)
        model = self.model_class(manifest, engine)
        model._lock.watch(bundle)
        return model


TASK = Tensors()
