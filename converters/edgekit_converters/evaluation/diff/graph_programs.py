"""Running a graph's program whole, and each of its layers alone, beside the float tensors.

A program never stores most of its layers' outputs. So the float graph is lowered again, in the
pieces that are wanted, over the bundle's own weights.
"""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit.bundle.folder import Bundle
from edgekit.bundle.manifest import LayerRecord
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit_converters.emitters.graphs import NotLowerable
from edgekit_converters.emitters.graphs.lowering import lower
from edgekit_converters.emitters.graphs.matrices import Rounded
from edgekit_converters.emitters.graphs.program import ProgramFile
from edgekit_converters.emitters.onnx.small_graph import side_axes
from edgekit_converters.evaluation.diff.errors import ErrorSums
from edgekit_converters.models import nodes
from edgekit_converters.models.graph_layers import GraphLayer, find_layers
from edgekit_converters.models.placement import FLOAT_BITS
from edgekit_converters.targets.cpu.graphs import opened

OTHER_LIBRARIES = (
    "The installed libraries export this model differently from those that made the bundle. "
    "Convert it again."
)


class _StoredFile(ProgramFile):
    """A copy of a bundle's program. The first lowering only finds where its constants lie."""

    is_known = False

    def __init__(self, path: Path, original: Path) -> None:
        super().__init__(path)
        shutil.copyfile(original, path)

    def _write(self, start: int, content: bytes | memoryview) -> None:
        if self.is_known:
            super()._write(start, content)
        elif not start:  # The header comes last, and says where the constants end.
            with self.path.open("rb") as file:
                self.is_known = file.read(len(content))[-24:] == content[-24:]


def _placeholder(layer: GraphLayer, record: LayerRecord) -> Rounded:
    codes, unknown = np.zeros(layer.shape, np.int8), np.full(layer.shape[0], np.nan)
    arithmetic = "INTEGERS" if record.activation_bits else "WIDENED"
    return Rounded(arithmetic, layer.as_stored(codes), unknown, unknown)


class GraphProgramComparison:
    def __init__(self, bundle: Bundle, model: ir.Model, scratch: Path) -> None:
        """``model`` is the float graph as the conversion had it."""
        manifest, layers = (
            bundle.manifest,
            {layer.name: layer for layer in find_layers(model.graph)},
        )
        if list(layers) != [record.name for record in manifest.layers]:
            raise InputError(OTHER_LIBRARIES)
        narrow = (record for record in manifest.layers if record.bits < FLOAT_BITS)
        self._rounded = {
            record.name: _placeholder(layers[record.name], record) for record in narrow
        }
        part, self._model = manifest.parts[0], model
        self._file = _StoredFile(scratch / "compared.program", bundle.folder / part.files[0])
        try:
            lower(
                model,
                self._file,
                self._rounded,
                side_axes(manifest.meaning) if "open_sides" in part.settings else (),
            )
        except NotLowerable:
            raise InputError(OTHER_LIBRARIES) from None
        if not self._file.is_known:
            raise InputError(OTHER_LIBRARIES)
        self._values = ir.convenience.create_value_mapping(model.graph)
        self._layers = [record for record in manifest.layers if self._floats(record.outputs)]
        self.sums = ErrorSums(self._layers)

    def _floats(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if nodes.is_float(self._values[name])]

    def add(self, inputs: Mapping[str, Array], truths: Mapping[str, Array]) -> None:
        """Adds one sample's errors. It must have the shapes that the model was measured with."""
        every = [name for layer in self._layers for name in self._floats(layer.outputs)]
        whole = self._between(list(inputs), every, inputs)
        for layer in self._layers:
            alone = self._between(layer.inputs, self._floats(layer.outputs), {**inputs, **truths})
            for name, values in alone.items():
                self.sums.add(layer, truths[name], whole[name], values)

    def _between(
        self, inputs: Sequence[str], outputs: list[str], given: Mapping[str, Array]
    ) -> dict[str, Array]:
        graph = ir.convenience.extract(self._model.graph, inputs, outputs)
        for value in [value for value in graph.inputs if not nodes.is_float(value)]:
            graph.inputs.remove(value)  # It follows from shapes.
            value.const_value = ir.tensor(given[str(value.name)])
        model = ir.Model(graph, ir_version=self._model.ir_version)
        return opened(self._file.path, model, lower(model, self._file, self._rounded))(given)
