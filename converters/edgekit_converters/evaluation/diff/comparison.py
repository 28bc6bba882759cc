"""Running a compiled graph whole, and each of its layers alone, beside the float tensors."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit.bundle.manifest import LayerRecord, Part
from edgekit.common.arrays import Array
from edgekit.engines.engine import open_engine
from edgekit.errors import BundleError, InputError
from edgekit_converters.evaluation.diff.errors import ErrorSums
from edgekit_converters.models.workbench import Run, Workbench
from edgekit_converters.schemes.qdq import RAW


class Comparison:
    def __init__(
        self, folder: Path, part: Part, layers: Sequence[LayerRecord], scratch: Path
    ) -> None:
        if part.runtime != "onnxruntime":
            raise InputError(
                f"A graph compiled for {part.runtime} has no layers left to look at. "
                "Convert for --target cpu and compare that."
            )
        open_engine(folder, part, threads=1)  # Opening refuses a graph that reads other files.
        (scratch := scratch / "compiled").mkdir(exist_ok=True)
        for name in part.files:
            shutil.copyfile(folder / name, scratch / Path(name).name)
        self._bench = Workbench(scratch, settings=part.settings)
        self._model = ir.load(scratch / Path(part.files[0]).name)
        self._values = ir.convenience.create_value_mapping(self._model.graph)
        self._layers = [layer for layer in layers if layer.outputs]
        if not self._layers:
            raise BundleError(f"{folder} records no layers to compare.")
        names = [self._observed(name) for layer in self._layers for name in layer.outputs]
        self._whole = self._bench.open(self._model, watch=names)
        self._alone: dict[str, Run] = {}
        self.sums = ErrorSums(self._layers)

    def _first_present(self, *names: str) -> str:
        for name in names:
            if name in self._values:
                return name
        raise BundleError(f"The graph has no tensor {min(names)}, which its manifest names.")

    def _observed(self, name: str) -> str:
        return self._first_present(name, name + RAW)

    def _fed(self, name: str) -> str:
        """Names the tensor before its rounding, so that the layer runs on its integer kernels."""
        return self._first_present(name + RAW, name)

    def add(
        self,
        inputs: Mapping[str, Array],
        truths: Mapping[str, Array],
        factors: Mapping[str, Array],
        floors: Mapping[str, Array],
        counted: tuple[slice, ...] = (),
    ) -> None:
        """Adds one sample's errors.

        The bundle's tensors, times their ``factors``, should be the ``truths``.

        Values below a tensor's floor make no difference to the model, so they make none here.
        """
        whole = self._whole(inputs)
        for layer in self._layers:
            feed = {}
            for name in layer.inputs:
                given = truths[name] / factors[name] if name in factors else truths[name]
                dtype = self._values[self._fed(name)].dtype
                feed[self._fed(name)] = np.asarray(given, dtype.numpy() if dtype else given.dtype)
            alone = self._cut_out(layer, feed)(feed)
            for name in layer.outputs:
                key, floor = self._observed(name), floors.get(name, -np.inf)
                ours = (seen[key] * factors.get(name, 1) for seen in (whole, alone))
                sides = (np.maximum(values, floor)[counted] for values in (truths[name], *ours))
                self.sums.add(layer, *sides)

    def _cut_out(self, layer: LayerRecord, feed: Mapping[str, Array]) -> Run:
        if layer.name not in self._alone:
            outputs = list(map(self._observed, layer.outputs))
            graph = ir.convenience.extract(self._model.graph, list(feed), outputs)
            for value, array in zip(graph.inputs, feed.values(), strict=True):
                value.dtype, value.shape = ir.DataType.from_numpy(array.dtype), None
            model = ir.Model(graph, ir_version=self._model.ir_version)
            self._alone[layer.name] = self._bench.open(model)
        return self._alone[layer.name]
